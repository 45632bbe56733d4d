//! What only a verbs device can show, and what happens when there is none to be had.
//!
//! The ignored tests need Soft-RoCE and its counters to themselves: `.ci/softroce-suite` runs them.

mod card;
mod coherence;
mod counts;
mod faults;
mod job;
mod ordering;
