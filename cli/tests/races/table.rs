//! Each kind of access against each other kind, under each form of synchronisation.
//!
//! Both touch one word. At the *target* that is in rank 1's window: the first operation comes from rank 0,
//! the second from rank 2, and other accesses are rank 1's own. At the *origin* it is rank 0's buffer.

use std::{env, fmt};

use Touch::*;

use crate::support::{Shell, is_full_matrix};

/// Each racy case takes a job and a report, so only one in this many runs. `SAMPLE=1` runs them all.
fn sample() -> usize {
    env::var("SAMPLE").map_or(if is_full_matrix() { 6 } else { 23 }, |it| it.parse().unwrap())
}

#[derive(Clone, Copy, PartialEq)]
enum Touch {
    Nothing,
    Read,
    Write,
    Update,
}

#[derive(Clone, Copy)]
struct Access {
    name: &'static str,
    at_target: Touch,
    at_origin: Touch,
    is_operation: bool,
    /// Whether it has done with its buffer when it returns.
    blocks: bool,
}

const fn local(name: &'static str, touch: Touch) -> Access {
    Access { name, at_target: touch, at_origin: touch, is_operation: false, blocks: true }
}

const fn operation(name: &'static str, at_target: Touch, at_origin: Touch) -> Access {
    Access { name, at_target, at_origin, is_operation: true, blocks: false }
}

const fn blocking(name: &'static str, at_target: Touch, at_origin: Touch) -> Access {
    Access { blocks: true, ..operation(name, at_target, at_origin) }
}

struct Interface {
    build: &'static str,
    accesses: &'static [Access],
    /// How the first access is completed and then ordered with the second. Its program says how.
    target_forms: &'static [&'static str],
    origin_forms: &'static [&'static str],
    /// Those forms whose completion orders the ranks too.
    collective_forms: &'static [&'static str],
    /// The second access comes before the first's completion, after it, or after the ordering too. Or
    /// another thread makes it then, which has or has not synchronised with the first thread.
    timings: &'static [&'static str],
}

const C: Interface = Interface {
    build: "mpicc $PROGRAMS/races/table_mpi.c",
    accesses: &[
        operation("put", Write, Read),
        operation("get", Read, Write),
        operation("add", Update, Read),
        operation("fetch", Update, Write),
        operation("swap", Update, Write),
        local("send", Read),
        local("receive", Write),
        local("load", Read),
        local("store", Write),
        local("copy", Write),
    ],
    target_forms: &["fence", "post", "flush", "flush_all", "unlock", "flag", "lock"],
    origin_forms: &["fence", "post", "flush", "flush_local", "unlock", "request"],
    collective_forms: &["fence", "post"],
    timings: &[
        "early",
        "completed",
        "ordered",
        "openmp",
        "openmp_unordered",
        "posix",
        "posix_unordered",
    ],
};

const FORTRAN: Interface = Interface {
    build: "mpifort $PROGRAMS/races/table_mpi.f90",
    accesses: C.accesses.split_at(9).0,
    timings: C.timings.split_at(5).0,
    ..C
};

const OPENSHMEM: Interface = Interface {
    build: "oshcc $PROGRAMS/races/table_shmem.c",
    accesses: &[
        blocking("put", Write, Read),
        operation("put_nbi", Write, Read),
        blocking("get", Read, Write),
        operation("get_nbi", Read, Write),
        blocking("add", Update, Nothing),
        blocking("fetch", Update, Nothing),
        local("load", Read),
        local("store", Write),
        local("copy", Write),
    ],
    target_forms: &["barrier", "quiet", "context", "flag", "signal", "fence", "lock"],
    origin_forms: &["barrier", "quiet", "context"],
    collective_forms: &["barrier"],
    ..C
};

#[derive(Clone, Copy)]
struct Case {
    is_at_target: bool,
    form: &'static str,
    accesses: [Access; 2],
    timing: &'static str,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { form, accesses: [first, second], timing, .. } = self;
        let place = if self.is_at_target { "target" } else { "origin" };
        write!(f, "{place} {form} {} {} {timing}", first.name, second.name)
    }
}

impl Interface {
    fn cases(&self) -> Vec<Case> {
        let at =
            |is_at_target, forms: &'static [_]| forms.iter().map(move |&it| (is_at_target, it));
        let pairs = self.accesses.iter().flat_map(|&a| self.accesses.iter().map(move |&b| [a, b]));
        let mut cases = Vec::new();
        for accesses in pairs.filter(|pair| pair.iter().any(|it| it.is_operation)) {
            for (is_at_target, form) in
                at(true, self.target_forms).chain(at(false, self.origin_forms))
            {
                cases.extend(self.timings.iter().map(|&timing| Case {
                    is_at_target,
                    form,
                    accesses,
                    timing,
                }));
            }
        }
        cases
    }

    fn is_racy(&self, Case { is_at_target, form, accesses, timing }: Case) -> bool {
        let touches = accesses.map(|it| if is_at_target { it.at_target } else { it.at_origin });
        let ([first, second], is_collective) = (accesses, self.collective_forms.contains(&form));
        // OpenSHMEM's fence completes nothing. It orders writes, and only those to one PE.
        let is_fenced = first.at_target != Read && !second.is_operation;
        let is_complete =
            !first.is_operation || first.blocks && matches!(first.name, "get" | "fetch");
        let is_ordered = match timing {
            "early" => !is_at_target && first.blocks,
            _ if form == "lock" => true,
            // An operation waits for its target's post, whichever thread makes it.
            "openmp_unordered" | "posix_unordered" => {
                form == "post" && is_at_target && second.is_operation
            }
            "completed" => !is_at_target || is_collective,
            _ => form != "fence" || is_collective || is_complete || is_fenced,
        };
        !is_ordered
            && !touches.contains(&Nothing)
            && !matches!(touches, [Read, Read] | [Update, Update])
    }

    fn check(&self) {
        let shell = Shell::with_limit(300);
        shell.run(&format!("{} --check -O2 -fopenmp -Wall -Werror -o races", self.build)).ok();
        let (racy, correct): (Vec<_>, Vec<_>) =
            self.cases().into_iter().partition(|&it| self.is_racy(it));
        let lines = |cases: &[Case]| String::from_iter(cases.iter().map(|it| format!("{it}\n")));
        let job = "OMP_WAIT_POLICY=passive farside run --check -n 3 ./races";

        shell.write("correct", &lines(&correct));
        let outcome = shell.run(&format!("{job} $(< correct)"));
        let is_silent = outcome.status == 0 && outcome.stderr.is_empty();
        assert!(is_silent, "{:?}: {}", outcome.stdout.lines().last(), outcome.stderr);
        assert!(outcome.stdout == lines(&correct));

        let racy = Vec::from_iter(racy.into_iter().step_by(sample()));
        let is_missed = |case: &Case| {
            let outcome = shell.run(&format!("{job} {case}"));
            if outcome.status != 0 {
                outcome.fails(1, "farside: conflict in ");
            }
            outcome.status == 0
        };
        let missed = Vec::from_iter(racy.iter().copied().filter(is_missed));
        let (races, found) = (racy.len(), racy.len() - missed.len());
        println!(
            "{found} of {races} races, and none in {} correct cases. Missed:\n{}",
            correct.len(),
            lines(&missed)
        );
        assert!(found * 100 >= races * 97);
    }
}

#[test]
fn in_c() {
    C.check();
}

#[test]
fn in_fortran() {
    if Shell::new().has("gfortran") {
        FORTRAN.check();
    }
}

#[test]
fn in_openshmem() {
    OPENSHMEM.check();
}
