//! `farside info`: what this machine offers, and what Farside would do with it.

use std::ffi::OsString;
use std::fmt::{self, Write};

use clap::{Command, arg, value_parser};
use farside_core::datatype::Element;
use farside_core::reduce::Op;
use farside_core::settings::{self, Settings};
use farside_fabrics::contract::AtomicSet;
use farside_fabrics::endpoint::Domain;
use farside_fabrics::net::{self, Network};
use farside_rma::{Action, Executor, Route, route};
use rustix::process::{Resource, getrlimit};

use crate::{Result, VERSION, answer};

const WIDTH: usize = 100;

pub fn command() -> Command {
    Command::new("info")
        .about("Show the fabrics found here, the routes of atomics and the settings")
        .arg(
            arg!([PROGRAM] "Show instead which MPI this needs, and whether Farside lacks any of it")
                .value_parser(value_parser!(OsString)),
        )
}

pub fn main() -> Result {
    let settings = Settings::from_env()?;
    let network = net::open_alone(&settings);
    let mut report = Report(format!("Farside {VERSION}\n"));
    report.fabrics(&settings, &network)?;
    report.atomics(&settings, network.as_ref().ok())?;
    report.settings()?;
    answer(report.0.trim_end())
}

struct Report(String);

impl Report {
    fn fabrics(
        &mut self,
        settings: &Settings,
        network: &farside_core::Result<Network>,
    ) -> fmt::Result {
        writeln!(self.0, "\nFabrics")?;
        self.item(2, "shm", "used within a node")?;
        for listing in net::list_devices(settings) {
            let fabric = listing.fabric.word();
            match listing.devices {
                Err(why) => self.item(2, fabric, format_args!("unusable: {why}"))?,
                Ok(devices) => {
                    for net::Device { name, state } in devices {
                        let state = state.unwrap_or_else(|why| format!("unusable: {why}"));
                        self.item(2, fabric, format_args!("{name}: {state}"))?;
                    }
                }
            }
        }
        writeln!(self.0)?;
        match network {
            Ok(network) => {
                self.item(2, "Chosen for nodes on this machine", network.fabric.name())?
            }
            Err(why) => {
                self.item(2, "Chosen for nodes on this machine", format_args!("none: {why}"))?
            }
        }
        let limit = getrlimit(Resource::Memlock).current.map_or("unlimited".into(), |bytes| {
            let limit = bytes / 1024;
            format!("{limit} KiB (`ulimit -l`), which caps windows on an RDMA device")
        });
        self.item(2, "Locked memory", limit)
    }

    fn atomics(&mut self, settings: &Settings, network: Option<&Network>) -> fmt::Result {
        let nic = network.filter(|it| matches!(it.domain(settings), Ok(Domain::Nic)));
        let nic = nic.map(|it| it.capabilities.atomics);
        let (on_cpu, on_nic) = match nic {
            Some(_) => ("within one node", "that span nodes"),
            None => ("of any extent", "that span nodes, if they had a verbs device"),
        };
        writeln!(self.0, "\nRoutes of atomics on the CPU, for windows {on_cpu}")?;
        self.routes(Executor::Cpu)?;
        writeln!(self.0, "\nRoutes of atomics on the NIC, for windows {on_nic}")?;
        self.routes(Executor::Nic(nic.unwrap_or(AtomicSet::BASIC)))?;
        writeln!(
            self.0,
            "\n  Aligned means to the element's size. Longer runs than \"up to\" take the lock, in bulk."
        )
    }

    fn routes(&mut self, by: Executor) -> fmt::Result {
        let named = |element| (routes_of(element, by), format!("{element:?}"));
        let (own, left): (Vec<_>, Vec<_>) =
            Element::ALL.into_iter().partition(|it| by.at_width(it.width()) == by);
        for (routes, elements) in group(own.into_iter().map(named)) {
            self.wrapped("  ", &elements.join(" "))?;
            for (label, actions) in routes {
                self.item(6, &label, actions)?;
            }
        }
        if !left.is_empty() {
            self.wrapped("  ", &Vec::from_iter(left.iter().map(|it| format!("{it:?}"))).join(" "))?;
            self.item(6, "anywhere: the target's CPU", "every operation")?;
        }
        Ok(())
    }

    fn settings(&mut self) -> fmt::Result {
        writeln!(self.0, "\nSettings")?;
        let environment: Vec<_> = settings::environment().collect();
        for row in settings::TABLE {
            let default = if row.default.is_empty() { "unset" } else { row.default };
            let given =
                environment.iter().find(|(name, text)| name == row.name && !text.is_empty());
            let value =
                given.map_or(default.into(), |(_, it)| format!("{it} (default: {default})"));
            self.item(2, row.name, value)?;
            self.wrapped("      ", &format!("{} Takes {}.", row.help, (row.expects)()))?;
        }
        let mut warnings =
            environment.iter().filter_map(|(name, _)| settings::warn_if_unknown(name));
        warnings.try_for_each(|warning| self.wrapped("  ", &warning))
    }

    /// A label, and text in a column beside it.
    fn item(&mut self, indent: usize, label: &str, text: impl fmt::Display) -> fmt::Result {
        let column = if label.len() <= 5 { 6 } else { 34 - indent };
        self.wrapped(&format!("{:indent$}{label:column$} ", ""), &text.to_string())
    }

    fn wrapped(&mut self, lead: &str, text: &str) -> fmt::Result {
        wrap(&mut self.0, lead, text)
    }
}

/// Writes `text` after `lead`, with further lines indented as far.
pub fn wrap(to: &mut impl Write, lead: &str, text: &str) -> fmt::Result {
    let mut line = lead.to_string();
    for word in text.split_whitespace() {
        if line.len() > lead.len() && line.len() + word.len() > WIDTH {
            writeln!(to, "{}", line.trim_end())?;
            line = " ".repeat(lead.len());
        }
        write!(line, "{word} ")?;
    }
    writeln!(to, "{}", line.trim_end())
}

/// Each route that `element` can take, and the operations that take it.
fn routes_of(element: Element, by: Executor) -> Vec<(String, String)> {
    let all = Op::ALL.into_iter().map(Action::Reduce).chain([Action::CompareSwap]);
    let actions = Vec::from_iter(all.filter(|action| action.is_defined_for(element)));
    let at = |address| {
        let name = |action| match action {
            Action::Reduce(op) => format!("{op:?}"),
            Action::CompareSwap => "CompareSwap".into(),
        };
        let routes =
            group(actions.iter().map(|&it| (describe(it, element, address, by), name(it))));
        let all = routes.len() == 1;
        let list =
            move |names: Vec<String>| if all { "every operation".into() } else { names.join(" ") };
        routes.into_iter().map(move |(route, names)| (route, list(names))).collect::<Vec<_>>()
    };
    let (aligned, misaligned) = (at(0), at(1));
    let label = |alignment| move |(route, actions)| (format!("{alignment}: {route}"), actions);
    if aligned == misaligned {
        return aligned.into_iter().map(label("anywhere")).collect();
    }
    (aligned
        .into_iter()
        .map(label("aligned"))
        .chain(misaligned.into_iter().map(label("misaligned"))))
    .collect()
}

/// The route of one element, and how many neighbours take it too before the lock is cheaper.
fn describe(action: Action, element: Element, address: u64, by: Executor) -> String {
    let of = |count| route(action, element, address, count, by);
    let most = || (1..4096).take_while(|&count| of(count) == of(1)).count();
    match of(1) {
        Route::Native(_) => format!("atomic, up to {}", most()),
        Route::CasLoop => format!("CAS loop, up to {}", most()),
        Route::Locked => "lock".into(),
    }
}

/// The values of each key, in the order in which the keys first appear.
pub fn group<K: PartialEq, V>(pairs: impl IntoIterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let mut groups: Vec<(K, Vec<V>)> = Vec::new();
    for (key, value) in pairs {
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, values)) => values.push(value),
            None => groups.push((key, vec![value])),
        }
    }
    groups
}
