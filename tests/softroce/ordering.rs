//! Operations on the same bytes, with no flush between them.

use farside_rma::Team;

use crate::card::{card, seen};
use crate::counts::counter;
use crate::job::run_started;

const ORIGIN: usize = 0;
const TARGET: usize = 1;

#[test]
#[ignore = "needs Soft-RoCE"]
fn soft_roce_keeps_them_in_order_while_it_repeats_requests() {
    run_started(2, card("own-vendor hasty", &[]), |world| {
        world.with_window(1, |window| {
            let repeats = || counter("completer_retry_err");
            let (enough, mut value) = (repeats() + 50, 0);
            while world.rank() == ORIGIN && repeats() < enough {
                for _ in 0..100 {
                    assert_eq!(window.get_put_get(TARGET, 0, value + 1), [value, value + 1]);
                    value += 1;
                }
            }
        });
    });
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn a_card_is_asked_to_fence_them() {
    run_started(2, card("", &[]), |world| {
        world.with_window(1, |window| {
            window.get(TARGET, 0, 1);
            if world.rank() == ORIGIN {
                let before = seen("fences");
                window.get_put_get(TARGET, 0, 1);
                // The put, the read that shows it to have landed, and the second get.
                assert_eq!(seen("fences") - before, 3);
            }
        });
    });
}
