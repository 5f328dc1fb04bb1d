use super::*;
use crate::membership::{
    pod::Exit,
    tests::{at, pod, record},
};

fn mount(root: &str) -> String {
    format!(
        "71 60 0:50 / /proc rw - proc proc rw\n80 60 254:0 {root} /dev/termination-log rw - ext4 /dev/vda rw\n"
    )
}

fn with_first(name: &str, is_init: bool) -> Pod {
    let mut pod = pod("p", &record("me"));
    pod.containers
        .insert(usize::from(is_init), Container { name: name.into(), is_init, ..pod.containers[0].clone() });
    pod
}

#[test]
fn the_termination_log_decides_then_the_setting_then_a_sole_container() {
    let ours = mount("/var/lib/kubelet/pods/uid-p/containers/app/1f");
    let sole = with_first("init", true);
    let pair = with_first("proxy", false);
    let cases = [
        (&pair, None, ours.clone(), ("app", false)),
        (&pair, None, mount("/uid-p/containers/app/1f"), ("app", false)),
        (&pair, Some("proxy"), ours.clone(), ("app", false)),
        (&pair, Some("app"), String::new(), ("app", false)),
        (&sole, None, String::new(), ("app", false)),
        (&pair, None, mount("/pods/uid-other/containers/app/1f"), ("proxy", true)),
        (&pair, None, ours + &mount("/pods/uid-p/containers/proxy/2e"), ("proxy", true)),
        (&sole, None, mount("/pods/uid-p/containers/debugger/1f"), ("app", true)),
    ];
    for (pod, given, mountinfo, expected) in cases {
        let mut record = record("me");
        record.container = given.map(Into::into);
        identify(&mut record, pod, &mountinfo).unwrap();
        assert_eq!((record.container.as_deref().unwrap(), record.container_guessed), expected, "{mountinfo}");
    }
}

#[test]
fn a_live_member_mistaken_for_its_predecessor_mends_its_record_but_a_dead_one_does_not() {
    for (finished, mended) in [(100.0, true), (101.0, false)] {
        let (mut record, mut pod) = (record("me"), pod("p", &record("me")));
        pod.containers[0].exit = Some(Exit { at: Some(at(finished)), observed: true });
        pod.containers[0].started = Some(at(101.0));
        assert_eq!(mend(&mut record, &pod), mended);
        assert_eq!(pod.judge(&record, at(200.0)).is_ok(), mended);
    }
}

#[test]
fn the_exit_of_a_guessed_container_proves_nothing_whichever_release_guessed() {
    let mut pod = with_first("proxy", false);
    let old = record("me");
    let mut new = record("me");
    identify(&mut new, &pod, "").unwrap();
    pod.containers[0].exit = Some(Exit { at: Some(at(150.0)), observed: true });
    assert_eq!([&old, &new].map(|record| pod.proven_exit(record)), [None; 2]);
    new.container_guessed = false;
    assert_eq!(pod.proven_exit(&new), Some(at(150.0)));
}

#[test]
fn a_guess_that_has_left_a_container_whose_restart_was_reported_late_returns_to_it() {
    for (restarted, expected) in [(101.0, "first"), (130.0, "app")] {
        let mut pod = with_first("first", false);
        let mut record = record("me");
        let exit = Some(Exit { at: Some(at(90.0)), observed: true });
        pod.containers[0] = Container { name: "first".into(), exit, ..Container::default() };
        identify(&mut record, &pod, "").unwrap();
        assert!(mend(&mut record, &pod) && pod.judge(&record, at(200.0)).is_ok());
        (pod.containers[0].running, pod.containers[0].started) = (true, Some(at(restarted)));
        mend(&mut record, &pod);
        assert!(!mend(&mut record, &pod) && pod.judge(&record, at(200.0)).is_ok());
        assert_eq!(record.container.unwrap(), expected);
    }
}
