//! What two ranks try on each other.

use std::cell::Cell;
use std::time::{Duration, Instant};

use farside_collectives::{Address, Comm, Mode, Pattern, Source};
use farside_core::datatype::{Datatype, Element, Scalar};
use farside_core::reduce::Op;
use farside_core::{Rank, Result, error};
use farside_rma::{Buffer, Hints, Place, Window};

use super::findings::Speed;

/// The bytes of each window. Transfers and messages have these sizes too, one for each protocol.
const LEN: usize = 1 << 20;
const SIZES: [usize; 4] = [8, 2000, 20_000, LEN];
/// The elements of each type that atomics race on, and how often.
const ELEMENTS: usize = 48;
const ROUNDS: u8 = 30;
/// How long each timing lasts.
const TIMING: Duration = Duration::from_millis(30);

/// Checks and times the two ranks of `comm`. Only the first measures anything. Collective.
pub(super) fn run(comm: &Comm) -> Result<Speed> {
    let window = Window::allocate(comm, LEN, 1, Hints::default())?;
    // After an error the other rank may still be using it.
    let window = &*Box::leak(Box::new(window));
    let pair = Pair { comm, window, other: 1 - comm.rank(), wrong: Cell::default() };
    window.lock_all(false)?;
    pair.check_transfers()?;
    pair.check_atomics::<u64>()?;
    pair.check_atomics::<i32>()?;
    pair.check_atomics::<f64>()?;
    pair.check_messages()?;
    let speed = pair.measure()?;
    window.unlock_all().and_then(|()| window.free())?;
    match pair.wrong.take() {
        None => Ok(speed),
        Some(what) => Err(error!(
            Other,
            "{what} gave wrong data. Try FARSIDE_ATOMICS=cpu or another FARSIDE_FABRIC, and report this"
        )),
    }
}

struct Pair<'a> {
    comm: &'a Comm,
    window: &'a Window,
    other: Rank,
    /// The first check that failed. The rest still run, so that the two ranks stay in step.
    wrong: Cell<Option<String>>,
}

impl Pair<'_> {
    fn expect(&self, holds: bool, what: impl FnOnce() -> String) {
        self.wrong.set(self.wrong.take().or_else(|| (!holds).then(what)));
    }

    fn check_transfers(&self) -> Result<()> {
        for len in SIZES {
            let (sent, mut fetched) = (pattern(self.comm.rank(), len), vec![0; len]);
            self.put(self.other, &sent)?;
            self.get(self.other, &mut fetched)?;
            self.comm.barrier()?;
            // SAFETY: the memory is ours, and nobody writes to it before the next barrier.
            let own = unsafe { std::slice::from_raw_parts(self.window.local().base, len) };
            self.expect(own == pattern(self.other, len), || format!("a put of {len} bytes"));
            self.expect(fetched == sent, || format!("a get of {len} bytes"));
            self.comm.barrier()?;
        }
        Ok(())
    }

    /// Both ranks add to the first one's elements at once: to one, to all, and to every other.
    fn check_atomics<T: Scalar + From<u8> + PartialEq>(&self) -> Result<()> {
        let (datatype, mut ones) = (Datatype::of(T::ELEMENT), [T::from(1); ELEMENTS]);
        let every_other = Datatype::vector(ELEMENTS / 2, 1, 2, datatype)?;
        let mut sums = [T::from(0); ELEMENTS];
        if self.comm.rank() == 0 {
            self.put(0, &sums)?;
        }
        self.comm.barrier()?;
        let sums_of =
            [(1, 1, datatype), (ELEMENTS, ELEMENTS, datatype), (ELEMENTS / 2, 1, &every_other)];
        for (elements, count, layout) in (0..ROUNDS).flat_map(|_| sums_of) {
            let origin = Buffer { base: ones.as_mut_ptr().cast(), count: elements, datatype };
            let place = Place { rank: 0, displacement: 0, count, datatype: layout };
            // SAFETY: the operands are read during the call.
            unsafe { self.window.accumulate(origin, place, Op::Sum) }?;
        }
        self.window.flush(0).and_then(|()| self.comm.barrier())?;
        self.get(0, &mut sums)?;
        let expected = |at: usize| {
            T::from(2 * ROUNDS * (1 + u8::from(at.is_multiple_of(2)) + u8::from(at == 0)))
        };
        let are_right = sums.into_iter().eq((0..ELEMENTS).map(expected));
        self.expect(are_right, || format!("racing sums of {:?}", T::ELEMENT));
        self.comm.barrier()
    }

    fn check_messages(&self) -> Result<()> {
        for len in SIZES {
            let (mut sent, mut received) = (pattern(self.comm.rank(), len), vec![0; len]);
            let (send, room) = (Some(bytes(&mut sent)), bytes(&mut received));
            // SAFETY: both buffers outlive the call.
            unsafe { self.comm.send_receive(send, self.address(), room, self.source()) }?;
            self.expect(received == pattern(self.other, len), || {
                format!("a message of {len} bytes")
            });
        }
        Ok(())
    }

    fn measure(&self) -> Result<Speed> {
        if self.comm.rank() == 1 {
            while let word @ 1.. = self.receive()? {
                self.send(word)?;
            }
            return Ok(Speed::default());
        }
        let (data, one, mut old) = (pattern(0, LEN), 1u64, 0u64);
        let (one, old) = ((&raw const one).cast(), (&raw mut old).cast());
        let speed = Speed {
            put: median_time(|| self.put(1, &[0u64]))?,
            fetch_add: median_time(|| {
                // SAFETY: both are words that outlive the flush.
                unsafe { self.window.fetch_and_op(one, old, Element::U64, 1, 0, Op::Sum) }
                    .and(self.window.flush(1))
            })?,
            message: median_time(|| self.send(1).and_then(|()| self.receive()).map(drop))?,
            bandwidth: LEN as f64 / median_time(|| self.put(1, &data))?,
        };
        self.send(0).map(|()| speed)
    }

    fn put<T: Scalar>(&self, rank: Rank, values: &[T]) -> Result<()> {
        let origin = Buffer::bytes(values.as_ptr().cast_mut().cast(), size_of_val(values));
        // SAFETY: the values outlive the flush.
        unsafe { self.window.put(origin, start_of(rank, origin)) }.and(self.window.flush(rank))
    }

    fn get<T: Scalar>(&self, rank: Rank, values: &mut [T]) -> Result<()> {
        let origin = bytes(values);
        // SAFETY: the values outlive the flush.
        unsafe { self.window.get(origin, start_of(rank, origin)) }.and(self.window.flush(rank))
    }

    fn send(&self, word: u64) -> Result<()> {
        // SAFETY: the word outlives the call.
        unsafe { self.comm.send(bytes(&mut [word]), self.address(), Mode::Standard) }
    }

    fn receive(&self) -> Result<u64> {
        let mut word = [0];
        // SAFETY: the word outlives the call.
        unsafe { self.comm.receive(bytes(&mut word), self.source()) }.map(|_| word[0])
    }

    fn address(&self) -> Address {
        Address { rank: Some(self.other), tag: 0 }
    }

    fn source(&self) -> Pattern {
        Pattern { source: Source::Rank(self.other), tag: Some(0) }
    }
}

fn bytes<T: Scalar>(values: &mut [T]) -> Buffer<'static> {
    Buffer::bytes(values.as_mut_ptr().cast(), size_of_val(values))
}

fn start_of(rank: Rank, Buffer { count, datatype, .. }: Buffer) -> Place {
    Place { rank, displacement: 0, count, datatype }
}

/// Bytes that differ between ranks and lengths, with a period that divides no block size.
fn pattern(rank: Rank, len: usize) -> Vec<u8> {
    (0..len).map(|at| (1 + (at + len + 100 * rank) % 251) as u8).collect()
}

/// In seconds.
fn median_time(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 5 || start.elapsed() < TIMING {
        let before = Instant::now();
        work()?;
        times.push(before.elapsed());
    }
    times.sort_unstable();
    Ok(times[times.len() / 2].as_secs_f64())
}
