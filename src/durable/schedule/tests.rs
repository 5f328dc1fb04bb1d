use super::*;

fn time(text: &str) -> SystemTime {
    from_micros(text.parse::<Timestamp>().unwrap().as_microsecond() as u64)
}

/// The first three ticks after `from`, in UTC.
fn ticks(expression: &str, zone: &str, from: &str) -> String {
    let (first, repeat) = Schedule::cron(expression, zone).unwrap().begin(time(from));
    let all = std::iter::successors(Some(first), |due| Some(repeat.as_ref()?.fire(*due, *due).unwrap().next));
    all.take(3)
        .map(|due| Timestamp::from_microsecond(to_micros(due) as i64).unwrap().to_string()[5..16].to_owned())
        .collect::<Vec<_>>()
        .join(" ")
}

/// Berlin's clocks jump from 02:00 to 03:00 at 01:00 UTC on 28 March 2027.
#[test]
fn a_time_that_the_clocks_skip_fires_once_when_they_have_jumped() {
    let from = "2027-03-27T00:00Z";
    assert_eq!(ticks("30 2 * * *", "Europe/Berlin", from), "03-27T01:30 03-28T01:00 03-29T00:30");
    assert_eq!(ticks("30 2,14 * * *", "Europe/Berlin", from), "03-27T01:30 03-27T13:30 03-28T01:00");
    assert_eq!(
        ticks("30 * * * *", "Europe/Berlin", "2027-03-28T00:00Z"),
        "03-28T00:30 03-28T01:30 03-28T02:30"
    );
}

/// They go back from 03:00 to 02:00 at 01:00 UTC on 31 October 2027.
#[test]
fn a_time_that_the_clocks_repeat_fires_once_and_an_hourly_reminder_keeps_its_pace() {
    assert_eq!(
        ticks("30 2 * * *", "Europe/Berlin", "2027-10-30T00:00Z"),
        "10-30T00:30 10-31T00:30 11-01T01:30"
    );
    assert_eq!(
        ticks("30 2 * * *", "Europe/Berlin", "2027-10-31T01:10Z"),
        "11-01T01:30 11-02T01:30 11-03T01:30"
    );
    assert_eq!(
        ticks("30 * * * *", "Europe/Berlin", "2027-10-31T00:00Z"),
        "10-31T00:30 10-31T01:30 10-31T02:30"
    );
}

#[test]
fn missed_ticks_arrive_as_one_and_do_not_shift_the_next_tick() {
    let start = time("2027-01-01T00:00Z");
    let late = time("2027-01-01T05:30Z");
    for schedule in [Schedule::every(Duration::from_secs(3600)), Schedule::cron("@hourly", "UTC")] {
        let (due, repeat) = schedule.unwrap().begin(start);
        assert_eq!(repeat.unwrap().fire(due, late), Ok(Firing { ticks: 5, next: time("2027-01-01T06:00Z") }));
    }
    let (due, repeat) = Schedule::cron("* * * * * *", "UTC").unwrap().begin(start);
    let next = late + Duration::from_secs(1);
    assert_eq!(repeat.unwrap().fire(due, late), Ok(Firing { ticks: MOST_CRON_TICKS, next }));
}

#[test]
fn a_schedule_as_people_type_it_is_the_same_schedule() {
    let from = "2027-01-01T12:00Z";
    for (expression, zone) in
        [("\u{feff}0 9 * * 1-5\r\n", " Asia/Tokyo\n"), ("0\t9  *\u{a0}* mon-Fri", "asia/tokyo")]
    {
        assert_eq!(ticks(expression, zone, from), "01-04T00:00 01-05T00:00 01-06T00:00");
    }
}

#[test]
fn a_bad_schedule_is_refused_with_its_cause() {
    for (expression, zone, words) in [
        ("", "UTC", "malformed"),
        ("0 9 * *", "UTC", "malformed"),
        ("61 * * * *", "UTC", "malformed"),
        ("*/0 * * * *", "UTC", "malformed"),
        ("\"0 9 * * *\"", "UTC", "malformed"),
        ("0 0 0 1 1 * 2020", "UTC", "malformed"),
        ("@reboot", "UTC", "malformed"),
        ("0 0 30 2 *", "UTC", "never matches"),
        ("0 0 * * *", "Europe/Atlantis", "is unknown"),
        ("0 0 * * *", "Etc/Unknown", "is unknown"),
        ("0 0 * * *", "", "is unknown"),
    ] {
        let error = Schedule::cron(expression, zone).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    assert!(Schedule::every(Duration::from_millis(999)).is_err());
}

#[test]
fn the_longest_delay_overflows_nothing() {
    let now = time("2027-01-01T00:00Z");
    for schedule in [Schedule::after(Duration::MAX), Schedule::every(Duration::MAX).unwrap()] {
        assert_eq!(schedule.begin(now).0, from_micros(u64::MAX));
    }
}
