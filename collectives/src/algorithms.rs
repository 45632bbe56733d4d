//! The algorithms that `FARSIDE_ALGORITHMS` can force.

use farside_core::{Result, error};

macro_rules! algorithms {
    ($($field:ident: $type:ident { $($variant:ident = $word:literal),+ })+) => {
        $(
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub(crate) enum $type {
                $($variant,)+
            }
        )+

        /// What the user forced. Otherwise each collective chooses by its size.
        #[derive(Debug, Default)]
        pub(crate) struct Forced {
            $(pub $field: Option<$type>,)+
        }

        /// Each name that `FARSIDE_ALGORITHMS` takes, with its values.
        pub const ALGORITHMS: &[(&str, &[&str])] = &[$((stringify!($field), &[$($word),+]),)+];

        impl Forced {
            fn set(&mut self, name: &str, word: &str) -> Option<()> {
                match (name, word) {
                    $($((stringify!($field), $word) => self.$field = Some($type::$variant),)+)+
                    _ => return None,
                }
                Some(())
            }
        }
    };
}

algorithms! {
    barrier: Barrier { Dissemination = "dissemination", Tree = "tree" }
    bcast: Broadcast { Tree = "tree", ScatterAllgather = "scatter_allgather" }
    gather: Gather { Tree = "tree", Linear = "linear" }
    scatter: Scatter { Tree = "tree", Linear = "linear" }
    allgather: Allgather { Bruck = "bruck", Ring = "ring" }
    alltoall: Alltoall { Bruck = "bruck", Pairwise = "pairwise" }
    reduce: Reduce { Tree = "tree", Ring = "ring" }
    allreduce: Allreduce { Doubling = "doubling", Halving = "halving", Ring = "ring" }
    reduce_scatter: ReduceScatter { Tree = "tree", Ring = "ring" }
    stages: Stages { Nodes = "nodes", Flat = "flat" }
}

impl Forced {
    /// Reads a list such as `bcast=tree, allreduce=ring`.
    pub fn parse(text: &str) -> Result<Self> {
        let mut forced = Self::default();
        let text = text.to_ascii_lowercase();
        for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (name, word) = entry.split_once('=').unwrap_or((entry, ""));
            forced.set(name.trim(), word.trim()).ok_or_else(|| {
                error!(Arg, "FARSIDE_ALGORITHMS has `{entry}`, but {}", choices(name.trim()))
            })?;
        }
        Ok(forced)
    }
}

fn choices(name: &str) -> String {
    match ALGORITHMS.iter().find(|(known, _)| *known == name) {
        Some((_, words)) => format!("{name} must be one of {}", words.join(", ")),
        None => {
            let names: Vec<_> = ALGORITHMS.iter().map(|(name, _)| *name).collect();
            format!("an entry is NAME=ALGORITHM, with NAME one of {}", names.join(", "))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_any_case_and_spacing() {
        let forced = Forced::parse(" BCast = Tree ,allreduce=ring,").unwrap();
        assert_eq!(forced.bcast, Some(Broadcast::Tree));
        assert_eq!(forced.allreduce, Some(Allreduce::Ring));
        assert_eq!(forced.reduce, None);
    }

    #[test]
    fn a_bad_entry_is_named_with_its_choices() {
        let complaint = |text| Forced::parse(text).unwrap_err().to_string();
        assert_eq!(
            complaint("reduce=tree,bcast=ring"),
            "FARSIDE_ALGORITHMS has `bcast=ring`, but bcast must be one of tree, scatter_allgather"
        );
        assert!(complaint("ring").contains("NAME one of barrier, bcast"));
    }
}
