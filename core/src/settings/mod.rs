//! The one table of `FARSIDE_*` settings.

mod log;
mod value;

use crate::{Result, error};
pub use log::{Level, LogFilter, Topic};
pub use value::{Bytes, Delay};
use value::{Value, choices};

const PREFIX: &str = "FARSIDE_";

choices! {
    /// The fabric between nodes.
    FabricChoice {
        /// The best that every rank has.
        Auto = "auto",
        /// Shared memory only: the job must fit on one node.
        Shm = "shm",
        /// libibverbs.
        Verbs = "verbs",
        /// libfabric.
        Ofi = "ofi",
        /// UCX.
        Ucx = "ucx",
    }
}

choices! {
    /// Who executes the atomics of a window that spans nodes.
    AtomicsChoice {
        /// The NIC if it is hardware, otherwise the target's CPU.
        Auto = "auto",
        /// The target's CPU.
        Cpu = "cpu",
        /// The fabric's own atomics, even if software emulates them.
        Nic = "nic",
    }
}

choices! {
    /// Where the other jobs may be that a job spawns or connects to.
    Reach {
        /// Wherever the fabrics that its own ranks need will do.
        Job = "job",
        /// On this machine, also through the network's fabric.
        Machine = "machine",
        /// On any machine.
        Network = "network",
    }
}

/// A row of the table, for `farside info` and the manual.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// The environment variable.
    pub name: &'static str,
    /// Its default, as a user would write it. Empty if it has none.
    pub default: &'static str,
    /// What it does.
    pub help: &'static str,
    /// The values it takes.
    pub expects: fn() -> String,
}

macro_rules! settings {
    ($($field:ident: $type:ty, $name:literal, $default:literal, $help:literal;)+) => {
        /// One rank's settings.
        #[derive(Clone, Debug)]
        pub struct Settings {
            $(#[doc = $help] pub $field: $type,)+
        }

        /// Every setting.
        pub const TABLE: &[Setting] = &[
            $(Setting { name: $name, default: $default, help: $help, expects: <$type>::expects },)+
        ];

        impl Default for Settings {
            fn default() -> Self {
                Self { $($field: Value::parse($default).expect("the default is well formed"),)+ }
            }
        }

        impl Settings {
            /// Applies one variable. Other names than the table's are ignored.
            fn set(&mut self, name: &str, text: &str) -> Result<()> {
                match name {
                    $($name => self.$field = parse(name, text)?,)+
                    _ => {}
                }
                Ok(())
            }
        }
    };
}

settings! {
    fabric: FabricChoice, "FARSIDE_FABRIC", "auto",
        "The fabric between nodes. One that is named and cannot start is an error.";
    ranks_per_node: Option<std::num::NonZeroUsize>, "FARSIDE_RANKS_PER_NODE", "",
        "Treats each run of this many ranks as a node of its own, to try a network on one machine.";
    atomics: AtomicsChoice, "FARSIDE_ATOMICS", "auto",
        "Who executes atomics between nodes. `auto` is the NIC if it is hardware, else the CPU.";
    verbs_device: Option<String>, "FARSIDE_VERBS_DEVICE", "",
        "The verbs device, such as `mlx5_0`. By default ranks share out the fastest near them.";
    verbs_port: Option<u8>, "FARSIDE_VERBS_PORT", "",
        "The port of the verbs device. By default the fastest active one.";
    verbs_gid_index: Option<u8>, "FARSIDE_VERBS_GID_INDEX", "",
        "The index of the port's GID. By default a routable RoCE v2 one, or 0 on InfiniBand.";
    verbs_partition: Option<u16>, "FARSIDE_VERBS_PARTITION", "",
        "The InfiniBand partition key. By default the first of which the port is a full member.";
    verbs_service_level: u8, "FARSIDE_VERBS_SERVICE_LEVEL", "0",
        "The InfiniBand service level, or on RoCE the Ethernet priority, up to 15.";
    verbs_traffic_class: Option<u8>, "FARSIDE_VERBS_TRAFFIC_CLASS", "",
        "The traffic class. By default, on RoCE v2, the port's own or else 106, and otherwise 0.";
    verbs_relaxed_ordering: Option<bool>, "FARSIDE_VERBS_RELAXED_ORDERING", "",
        "Lets the card's writes to windows overtake each other on PCIe. By default on for AMD CPUs.";
    verbs_paging: bool, "FARSIDE_VERBS_PAGING", "on",
        "Keeps long buffers that come back registered, if the card has on-demand paging.";
    verbs_connections: std::num::NonZeroUsize, "FARSIDE_VERBS_CONNECTIONS", "480",
        "How many verbs connections a rank keeps open. Beyond that it closes the least recently used.";
    survive: bool, "FARSIDE_SURVIVE", "off",
        "Lets ranks go on after another has died. The launcher must leave them running.";
    reach: Reach, "FARSIDE_REACH", "job",
        "`network` lets a job on one machine spawn or connect to ranks on others.";
algorithms: Option<String>, "FARSIDE_ALGORITHMS", "",
        "Forces collective algorithms, as in `bcast=tree,allreduce=ring`.";
    unexpected_budget: Bytes, "FARSIDE_UNEXPECTED_BUDGET", "64M",
        "How much data a rank stores for messages that no receive has matched yet.";
    report_leaks: bool, "FARSIDE_REPORT_LEAKS", "off",
        "Lists the MPI handles that are still alive at finalize.";
    check: bool, "FARSIDE_CHECK", "off",
        "Ends the job with a report at the first conflict between RMA calls, or mismatch of collectives.";
    stats: bool, "FARSIDE_STATS", "off",
        "Prints a table at the end: calls, bytes and time by window and route, and why any was slow.";
    trace: Option<String>, "FARSIDE_TRACE", "",
        "The file to which rank 0 writes a timeline of all ranks at the end, for Perfetto.";
    log: LogFilter, "FARSIDE_LOG", "off",
        "Which of the library's events to print, each marked with its rank.";
    stall_warning: Delay, "FARSIDE_STALL_WARNING", "5min",
        "How long a call waits before it says what for, and on whom. It goes on waiting.";
}

fn parse<T: Value>(name: &str, text: &str) -> Result<T> {
    T::parse(text).ok_or_else(|| error!(Arg, "{name} is `{text}`, but must be {}", T::expects()))
}

impl Settings {
    /// The defaults, changed by these variables. An empty value counts as unset.
    pub fn from_vars<N: AsRef<str>, V: AsRef<str>>(
        vars: impl IntoIterator<Item = (N, V)>,
    ) -> Result<Self> {
        let mut settings = Self::default();
        for (name, text) in vars {
            let text = text.as_ref().trim();
            if !text.is_empty() {
                settings.set(name.as_ref(), text)?;
            }
        }
        Ok(settings)
    }

    /// Whether the checker or the recorder sees every operation, so that none may take the fast path.
    pub fn is_observed(&self) -> bool {
        self.check || self.stats || self.trace.is_some()
    }

    /// The settings in this process's environment.
    pub fn from_env() -> Result<Self> {
        // With these, Open MPI's launcher and MPICH's users ask for the same.
        let is_on = |name: &&str| std::env::var(name).is_ok_and(|it| it == "1" || it == "true");
        let survive = ["OMPI_MCA_mpi_ft_enable", "MPIR_CVAR_ENABLE_FT"].iter().find(|it| is_on(it));
        let survive = survive.map(|_| ("FARSIDE_SURVIVE".into(), "1".into()));
        Self::from_vars(survive.into_iter().chain(environment()))
    }
}

/// This process's variables that look like settings.
pub fn environment() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os()
        .map(|(name, text)| (name.to_string_lossy().into(), text.to_string_lossy().into()))
        .filter(|(name, _): &(String, _)| name.to_ascii_uppercase().starts_with(PREFIX))
}

/// A warning if `name` is no setting, with the nearest one if there is a likely one.
pub fn warn_if_unknown(name: &str) -> Option<String> {
    let upper = name.to_ascii_uppercase();
    let distance = |row: &Setting| edit_distance(upper.as_bytes(), row.name.as_bytes());
    let nearest = TABLE.iter().min_by_key(|row| distance(row)).filter(|row| row.name != name)?;
    Some(match distance(nearest) {
        0..=3 => format!("{name} is not a setting; did you mean {}?", nearest.name),
        _ => format!("{name} is not a setting; `farside info` lists them"),
    })
}

fn edit_distance(from: &[u8], to: &[u8]) -> usize {
    let mut row: Vec<usize> = (0..=to.len()).collect();
    for (i, a) in from.iter().enumerate() {
        let mut diagonal = std::mem::replace(&mut row[0], i + 1);
        for (j, b) in to.iter().enumerate() {
            let best = (diagonal + usize::from(a != b)).min(row[j] + 1).min(row[j + 1] + 1);
            diagonal = std::mem::replace(&mut row[j + 1], best);
        }
    }
    row[to.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_in_any_case_and_spacing() {
        let settings = Settings::from_vars([
            ("FARSIDE_FABRIC", " Verbs "),
            ("FARSIDE_REPORT_LEAKS", "TRUE"),
            ("FARSIDE_UNEXPECTED_BUDGET", "1.5 GiB"),
            ("FARSIDE_RANKS_PER_NODE", ""),
        ])
        .unwrap();
        assert_eq!(settings.fabric, FabricChoice::Verbs);
        assert!(settings.report_leaks);
        assert_eq!(settings.unexpected_budget, Bytes(3 << 29));
        assert_eq!(settings.ranks_per_node, None);
    }

    #[test]
    fn a_bad_value_names_the_variable_and_the_choices() {
        let error = Settings::from_vars([("FARSIDE_FABRIC", "ib")]).unwrap_err();
        assert_eq!(
            error.to_string(),
            "FARSIDE_FABRIC is `ib`, but must be one of auto, shm, verbs, ofi, ucx"
        );
        for size in ["-1k", "k", "1e30", "3 parsecs", "nan"] {
            assert!(Settings::from_vars([("FARSIDE_UNEXPECTED_BUDGET", size)]).is_err(), "{size}");
        }
        assert!(Settings::from_vars([("FARSIDE_RANKS_PER_NODE", "0")]).is_err());
    }

    #[test]
    fn times_are_read_with_any_unit_or_turned_off() {
        let read = |text| Settings::from_vars([("FARSIDE_STALL_WARNING", text)]).ok();
        let millis = |text| read(text).unwrap().stall_warning.0.map(|time| time.as_millis());
        let times = ["", "2", " 250 MS", "1.5min", "1 Hour"].map(millis);
        assert_eq!(times, [300_000, 2000, 250, 90_000, 3_600_000].map(Some));
        assert_eq!(["Off", "never", "0", "0s"].map(millis), [None; 4]);
        for text in ["-1", "s", "3 parsecs", "nan", "inf", "5off", "1e400"] {
            assert!(read(text).is_none(), "{text}");
        }
    }

    #[test]
    fn a_misspelt_name_gets_a_suggestion() {
        assert_eq!(warn_if_unknown("FARSIDE_FABRIC"), None);
        for name in ["FARSIDE_FABIRC", "farside_fabric"] {
            assert!(warn_if_unknown(name).unwrap().ends_with("did you mean FARSIDE_FABRIC?"));
        }
    }
}
