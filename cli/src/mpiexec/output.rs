//! The options that label the ranks' output or send it to files.

use std::path::PathBuf;
use std::time::Instant;

use farside_launcher::{PerRank, Routing, syntax};

use super::host_name;
use crate::Result;

/// The number that Open MPI puts in file names for the job, of which there is only one here.
const JOB: u32 = 1;

#[derive(Default)]
pub struct Output {
    /// A pattern for [`syntax::expand`].
    pub label: Option<String>,
    pub timestamps: bool,
    pub merge_stderr: bool,
    /// Hydra's patterns for the files of standard output and error.
    pub patterns: [Option<String>; 2],
    files: Option<Files>,
    no_copy: bool,
}

/// Open MPI's two ways of giving each rank files of its own.
#[derive(Clone)]
enum Files {
    InFolder(PathBuf),
    WithPrefix(String),
}

impl Output {
    pub fn label_by_rank(&mut self) {
        self.label = Some("[%r] ".into());
    }

    /// Applies `--output-filename DIR[:nocopy]`.
    pub fn copy_to_folder(&mut self, value: &str) {
        self.files = Some(Files::InFolder(self.without_qualifiers(value).into()));
    }

    /// Applies a value of `--output`, such as `tag,dir=logs:nocopy`.
    pub fn apply(&mut self, directives: &str) -> Result<()> {
        for directive in directives.split(',') {
            let directive = self.without_qualifiers(directive);
            let (name, path) = directive.split_once('=').unwrap_or((directive, ""));
            match (&*name.to_ascii_lowercase(), path.is_empty()) {
                ("tag" | "tag-detailed" | "tag-fullname" | "rank", _) => self.label_by_rank(),
                ("timestamp", _) => self.timestamps = true,
                ("merge" | "merge-stderr-to-stdout", _) => self.merge_stderr = true,
                ("dir" | "directory", false) => self.copy_to_folder(path),
                ("file" | "filename", false) => self.files = Some(Files::WithPrefix(path.into())),
                ("" | "raw", _) => {}
                _ => {
                    let known = "tag, timestamp, merge, dir=DIR or file=NAME";
                    return Err(format!("expected {known}, not {directive:?}").into());
                }
            }
        }
        Ok(())
    }

    fn without_qualifiers<'a>(&mut self, mut value: &'a str) -> &'a str {
        while let Some((rest, qualifier)) = value.rsplit_once(':') {
            match &*qualifier.to_ascii_lowercase() {
                "nocopy" => self.no_copy = true,
                "copy" | "raw" => {}
                _ => break,
            }
            value = rest;
        }
        value
    }

    pub fn into_routing(self, ranks: usize) -> Routing {
        let digits = ranks.to_string().len();
        let file = |channel: usize| -> Option<PerRank<PathBuf>> {
            if let Some(pattern) = self.patterns[channel].clone().map(expander) {
                return Some(Box::new(move |rank| pattern(rank).into()));
            }
            let (files, name) = (self.files.clone()?, ["out", "err"][channel]);
            Some(Box::new(move |rank| match &files {
                Files::InFolder(it) => it.join(format!("{JOB}/rank.{rank:0digits$}/std{name}")),
                Files::WithPrefix(it) => format!("{it}.{JOB}.{rank:0digits$}.{name}").into(),
            }))
        };
        Routing {
            files: [file(0), file(1)],
            copy: self.files.is_some() && !self.no_copy,
            label: self.label.map(expander),
            timestamps: self.timestamps,
            merge_stderr: self.merge_stderr,
        }
    }
}

fn expander(pattern: String) -> PerRank<String> {
    let (host, start) = (host_name(), Instant::now());
    Box::new(move |rank| syntax::expand(&pattern, rank, &host, start.elapsed().as_secs()))
}
