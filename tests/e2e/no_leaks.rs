//! The leak check alone, for a cluster that another suite has used.

#[test]
#[ignore = "needs the lab: make conformance"]
fn nothing_is_left_of_any_volume() {
    crate::support::leaks::assert_none();
}
