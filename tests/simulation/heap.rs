//! An allocator that knows how much of the heap each simulated rank holds.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use farside_core::Rank;
use farside_sim as sim;

/// The bytes that a rank has allocated and nobody has freed.
#[derive(Clone, Copy, Default)]
pub struct Account {
    pub live: usize,
    pub peak: usize,
}

thread_local!(static ACCOUNTS: Cell<&'static [Cell<Account>]> = const { Cell::new(&[]) });

/// Charges this thread's allocations to the ranks that make them while `simulate` runs.
pub fn watch<T>(ranks: usize, simulate: impl FnOnce() -> T) -> T {
    // Leaked, since a block may outlive the simulation, and points to its account.
    ACCOUNTS.set(vec![Cell::default(); ranks].leak());
    let result = simulate();
    ACCOUNTS.set(&[]);
    result
}

pub fn account(rank: Rank) -> Account {
    ACCOUNTS.get()[rank].get()
}

/// What follows each block: the account that it was charged to.
type Tag = Option<&'static Cell<Account>>;

struct Tagging;

#[global_allocator]
static ALLOCATOR: Tagging = Tagging;

fn with_tag(layout: Layout) -> Layout {
    // SAFETY: the alignment is unchanged, and no test asks for nearly all of the address space.
    unsafe { Layout::from_size_align_unchecked(layout.size() + size_of::<Tag>(), layout.align()) }
}

// SAFETY: the system's allocator does the work. A simulation is one thread, which frees its own
// blocks, so no other touches their accounts.
unsafe impl GlobalAlloc for Tagging {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let accounts = ACCOUNTS.get();
        let tag: Tag =
            if accounts.is_empty() { None } else { sim::running_rank().map(|it| &accounts[it]) };
        if let Some(account) = tag {
            let live = account.get().live + layout.size();
            account.set(Account { live, peak: account.get().peak.max(live) });
        }
        // SAFETY: the block has room for the tag.
        unsafe {
            let block = System.alloc(with_tag(layout));
            if !block.is_null() {
                block.add(layout.size()).cast::<Tag>().write_unaligned(tag);
            }
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` made the block, and wrote its tag.
        unsafe {
            if let Some(account) = block.add(layout.size()).cast::<Tag>().read_unaligned() {
                account.update(|it| Account { live: it.live - layout.size(), ..it });
            }
            System.dealloc(block, with_tag(layout));
        }
    }
}
