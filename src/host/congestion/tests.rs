use std::collections::VecDeque;

use super::*;

const TIMEOUT: Duration = Duration::from_secs(10);
const STEP: Duration = Duration::from_millis(10);

/// One thread takes 10 ms for each call, and gets this many calls in that time. Returns the shares of the thread's time in
/// which a call succeeded, and of the calls that were refused, both from the 30th second on.
fn offer(load: f64) -> (f64, f64) {
    let (congestion, start) = (Congestion::default(), Instant::now());
    let mut waiting: VecDeque<Instant> = VecDeque::new();
    let (mut offered, mut succeeded, mut refused) = (0.0, 0.0, 0.0);
    for step in 0..9000 {
        let (now, counts) = (start + STEP * step, f64::from(step >= 3000));
        while offered < load * f64::from(step) {
            offered += 1.0;
            if congestion.admits(TIMEOUT, now) { waiting.push_back(now) } else { refused += counts }
        }
        if let Some(arrived) = waiting.pop_front() {
            congestion.note_begin(now - arrived, TIMEOUT, now);
            succeeded += counts * f64::from(now + STEP <= arrived + TIMEOUT);
        }
    }
    (succeeded / 6000.0, refused / (6000.0 * load))
}

#[test]
fn an_overloaded_thread_keeps_serving_and_the_rest_is_refused() {
    assert_eq!(offer(0.9).1, 0.0);
    for load in [1.2, 2.0, 10.0] {
        let (served, refused) = offer(load);
        assert!(served > 0.9 && refused > 0.95 - 1.0 / load, "{load}: {served}, {refused}");
    }
}

#[test]
fn a_pause_of_the_process_refuses_nothing() {
    let (congestion, now) = (Congestion::default(), Instant::now());
    for pause in 0..5 {
        let woke = now + Duration::from_millis(2200) * pause;
        (0..1000).for_each(|call| {
            congestion.note_begin(Duration::from_secs(2), TIMEOUT, woke + STEP * call / 100)
        });
        assert!(congestion.admits(TIMEOUT, woke + STEP * 10));
    }
}
