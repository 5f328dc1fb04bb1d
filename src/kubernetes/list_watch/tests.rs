use super::*;
use crate::{
    Retry,
    membership::{
        Pod,
        tests::{pod, record},
    },
};

const SECOND: Duration = Duration::from_secs(1);

struct Rig {
    machine: ListWatch<Pod>,
    now: Instant,
}

impl Rig {
    fn new() -> Self {
        let policy = Policy { retry: Retry::default(), request_timeout: SECOND, watch_timeout: 35 * SECOND };
        let now = Instant::now();
        Self { machine: ListWatch::new("ns", &policy, now), now }
    }

    /// Has listed at version 5, and has a fresh watch.
    fn watching() -> Self {
        let mut rig = Self::new();
        assert!(matches!(rig.page("a", None), Ok(Some(Update::Listed { .. }))));
        assert_eq!(rig.open(), "5");
        assert_eq!(rig.wait(), Ok(Some(Update::Fresh(rig.now))));
        rig
    }

    fn reply(&mut self, reply: Reply<Pod>) -> Outcome<Pod> {
        self.machine.reply(reply, self.now)
    }

    fn page(&mut self, name: &str, next: Option<&str>) -> Outcome<Pod> {
        let Request::List { mut listing, .. } = self.machine.request(self.now) else { panic!("no list") };
        listing.objects.push(pod(name, &record(name)));
        self.reply(Reply::Page(
            listing,
            ListMeta { resource_version: "5".into(), next: next.map(Into::into) },
        ))
    }

    /// Opens the watch that is asked for, and returns its version.
    fn open(&mut self) -> String {
        let Request::Watch { version, seconds } = self.machine.request(self.now) else { panic!("no watch") };
        assert_eq!(self.reply(Reply::Opened { seconds }), Ok(None));
        version
    }

    fn wait(&mut self) -> Outcome<Pod> {
        let (Request::Wait(until) | Request::Read { until, .. }) = self.machine.request(self.now) else {
            panic!("no wait")
        };
        self.now = until;
        self.reply(Reply::Due)
    }

    fn fail(&mut self, status: u16) -> Outcome<Pod> {
        self.machine.request(self.now);
        self.reply(Reply::Failed(self.machine.call("list").rejected(status, b"", None)))
    }
}

#[test]
fn a_list_is_published_whole_and_starts_again_if_a_page_fails() {
    let mut rig = Rig::new();
    assert_eq!(rig.page("a", Some("more")), Ok(None));
    assert_eq!(rig.fail(410).unwrap_err().status(), Some(410));
    assert_eq!(rig.page("b", Some("more")), Ok(None));
    let objects = ["b", "c"].map(|name| pod(name, &record(name))).into();
    assert_eq!(
        rig.page("c", None),
        Ok(Some(Update::Listed { objects, unreadable: vec![], version: "5".into() }))
    );
}

#[test]
fn a_list_that_never_ends_is_given_up() {
    let mut rig = Rig::new();
    assert!((1..MOST_PAGES).all(|_| rig.page("a", Some("more")) == Ok(None)));
    assert!(rig.page("a", Some("more")).unwrap_err().to_string().contains("more than 1000 pages"));
}

#[test]
fn a_watch_resumes_from_its_last_bookmark_and_is_fresh_as_of_when_it_was_asked_for() {
    let mut rig = Rig::watching();
    rig.reply(Reply::Line(Line::Bookmark("9".into()))).unwrap();
    rig.now += 20 * SECOND;
    assert_eq!(rig.reply(Reply::Ended { cleanly: true }), Ok(None));
    let asked = rig.now;
    assert_eq!(rig.open(), "9");
    assert_eq!((rig.wait(), rig.now), (Ok(Some(Update::Fresh(asked))), asked + CATCH_UP));
}

#[test]
fn a_silent_watch_fails_within_the_watch_timeout() {
    let mut rig = Rig::watching();
    let began = rig.now;
    rig.machine.probes.send(None, began);
    assert!(rig.wait().unwrap_err().to_string().contains("timed out"));
    assert!(rig.now - began <= 35 * SECOND);
}

#[test]
fn an_expired_version_or_a_lost_line_leads_to_a_list_after_a_pause_and_is_no_failure() {
    for line in [Line::Error(410, "old".into()), Line::Unreadable("junk".into())] {
        let mut rig = Rig::watching();
        assert_eq!((rig.reply(Reply::Line(line)), rig.wait()), (Ok(None), Ok(None)));
        assert!(matches!(rig.page("a", None), Ok(Some(Update::Listed { .. }))));
    }
}

#[test]
fn a_refresh_ends_a_watch_and_cuts_a_delay_short() {
    let mut rig = Rig::watching();
    rig.reply(Reply::Refresh).unwrap();
    let error = rig.fail(503).unwrap_err();
    rig.machine.back_off(&error, rig.now);
    assert!(matches!(rig.machine.request(rig.now), Request::Wait(_)));
    rig.reply(Reply::Refresh).unwrap();
    assert_eq!(rig.open(), "5");
}

#[test]
fn refreshes_that_keep_coming_in_an_outage_are_heeded_ever_less_often() {
    let mut rig = Rig::watching();
    let mut attempts = 0;
    for _ in 0..6000 {
        rig.now += SECOND / 100;
        rig.reply(Reply::Refresh).unwrap();
        if !matches!(rig.machine.request(rig.now), Request::Wait(_)) {
            let error = rig.fail(503).unwrap_err();
            rig.machine.back_off(&error, rig.now);
            attempts += 1;
        }
    }
    assert!((10..=30).contains(&attempts), "{attempts}");
}

#[test]
fn after_a_failure_only_a_probe_or_a_list_makes_the_view_fresh() {
    for (status, revision, lists) in [(429, "5", false), (503, "9", true), (429, "4", true)] {
        let mut rig = Rig::watching();
        rig.reply(Reply::Refresh).unwrap();
        rig.fail(status).unwrap_err();
        rig.open();
        assert!(matches!(rig.machine.request(rig.now), Request::Probe { .. }));
        assert_eq!(rig.wait(), Ok(None));
        let update = rig
            .reply(Reply::Probed(Ok(Probed { revision: revision.into(), object: Some("1".into()) })))
            .unwrap();
        assert_eq!((update.is_none(), rig.machine.version.is_none()), (lists, lists));
    }
}

#[test]
fn a_change_that_a_probe_sees_first_causes_a_list_only_if_the_watch_does_not_bring_it() {
    for is_brought in [true, false] {
        let mut rig = Rig::watching();
        for _ in 0..2 {
            rig.machine.probes.send(Some("5"), rig.now);
            let probed = Probed { revision: "9".into(), object: Some("7".into()) };
            assert_eq!(rig.reply(Reply::Probed(Ok(probed))), Ok(None));
            if is_brought {
                rig.reply(Reply::Line(Line::Put(Pod { version: "7".into(), ..pod("a", &record("a")) })))
                    .unwrap();
            }
        }
        assert_eq!(rig.machine.version.is_some(), is_brought);
    }
}
