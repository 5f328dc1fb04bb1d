use super::*;

/// Reviews four times a second, and returns the first review that finds anything, with its time.
fn first_finding(reachability: &mut Reachability, from: Instant) -> Option<(u128, Review)> {
    let mut reviews = (0..40)
        .map(|tick| Duration::from_millis(250 * tick))
        .map(|at| (at.as_millis(), reachability.review(from + at)));
    reviews.find(|(_, review)| *review != Review::default())
}

fn linked_to_a() -> (Reachability, Instant) {
    let now = Instant::now();
    let mut reachability = Reachability::new(now);
    reachability.joined("a", now);
    reachability.linked("a", now);
    (reachability, now)
}

#[test]
fn a_closed_socket_is_reported_at_once_and_only_once() {
    let (mut reachability, now) = linked_to_a();
    reachability.unlinked("a", false, now);
    assert_eq!(reachability.review(now).unreachable, ["a"]);
    assert_eq!(first_finding(&mut reachability, now), None);
}

#[test]
fn a_process_that_was_paused_gives_its_peers_time_to_link_again() {
    let (mut reachability, now) = linked_to_a();
    let woken = now + Duration::from_secs(20);
    reachability.unlinked("a", false, woken);
    assert_eq!(first_finding(&mut reachability, woken).unwrap().0, GRACE.as_millis());
}

#[test]
fn a_former_member_is_cut_off_and_refused_until_it_joins_again() {
    let (mut reachability, now) = linked_to_a();
    reachability.left("a", now);
    assert_eq!(first_finding(&mut reachability, now).unwrap().1.unwanted, ["a"]);
    assert!(!reachability.admits("a"));
    reachability.joined("a", now);
    assert!(reachability.admits("a"));
}

#[test]
fn a_link_from_an_unknown_member_shows_that_the_view_is_behind() {
    let (mut reachability, now) = linked_to_a();
    reachability.linked("b", now);
    assert!(first_finding(&mut reachability, now).unwrap().1.view_is_behind);
}
