use super::*;
use crate::{kubernetes::lease::Lease, membership::Pod};

#[test]
fn a_missing_api_is_named() {
    let body = br#"{"message":"the server could not find the requested resource","details":{}}"#;
    let error = Call::new::<Lease>("list", "shop", None).rejected(404, body, None);
    assert!(error.to_string().starts_with("cannot list leases.coordination.k8s.io in namespace \"shop\""));
    assert!(error.to_string().ends_with("has /apis/coordination.k8s.io/v1/namespaces/shop/leases"));
}

#[test]
fn only_kubernetes_own_404_says_that_the_pod_is_gone() {
    let call = Call::new::<Pod>("get", "shop", Some("a"));
    assert!(call.rejected(404, br#"{"message":"gone","details":{"name":"a"}}"#, None).is_absent());
    assert!(!call.rejected(404, b"<html>no route</html>", None).is_absent());
}

#[test]
fn a_plain_text_answer_is_quoted_without_its_control_characters() {
    let error = Call::new::<Pod>("watch", "shop", None).rejected(429, b"Too many\x1b[2J requests\n", None);
    assert_eq!((error.kind(), error.status()), (ErrorKind::Unavailable, Some(429)));
    assert!(error.to_string().contains(r"429: Too many\u{1b}[2J requests."), "{error}");
}

#[test]
fn a_webhooks_denial_is_a_refusal_whatever_its_status_and_a_webhook_that_is_down_is_not() {
    let call = Call::new::<Pod>("patch", "shop", Some("a"));
    for status in [409, 500] {
        let error = call.rejected(status, br#"admission webhook "freeze" denied the request: no"#, None);
        assert!(error.kind() == ErrorKind::Refused && !error.is_conflict(), "{error}");
        assert!(error.to_string().contains(r#"Denied by the admission webhook "freeze""#), "{error}");
    }
    let error = call.rejected(500, br#"failed calling webhook "freeze""#, None);
    assert_eq!(error.kind(), ErrorKind::Unavailable);
}
