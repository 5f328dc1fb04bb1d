//! Tests with real pods, kubelets and controllers. `integration/run kind` starts them.

mod bank;
mod busy;
mod counter;
mod members;
#[path = "../../../tests/support/placements.rs"]
mod placements;
mod policy;
mod space;
