use super::*;

#[test]
fn a_released_shape_leaves_nothing_behind() {
    let mut fleet = Fleet::default();
    let shape = fleet.acquire_shape(None, &Arc::default());
    fleet.park(shape);
    fleet.release_shape(shape);
    assert!(fleet.shapes.is_empty() && fleet.classes.is_empty() && fleet.tallies.is_empty());
}
