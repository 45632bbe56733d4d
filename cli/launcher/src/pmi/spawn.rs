//! PMI-1's request to spawn, which has a block of lines for each program.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

/// A job to start.
#[derive(Default)]
pub struct Spawn {
    pub programs: Vec<Program>,
    /// What its store begins with.
    pub store: HashMap<String, String>,
}

pub struct Program {
    pub ranks: usize,
    pub executable: OsString,
    pub arguments: Vec<OsString>,
    pub folder: Option<OsString>,
}

/// A request that has begun to arrive.
#[derive(Default)]
pub struct Draft {
    spawn: Spawn,
    /// Those of the current block.
    fields: HashMap<String, OsString>,
}

pub enum Progress {
    Partial(Draft),
    Whole(Spawn),
}

impl Draft {
    /// Takes a line without its end. `None` if the request is malformed.
    pub fn with(mut self, line: &[u8]) -> Option<Progress> {
        if line != b"endcmd" {
            let (name, value) = line.split_at(line.iter().position(|&byte| byte == b'=')?);
            self.fields.insert(str::from_utf8(name).ok()?.into(), unescape(&value[1..]));
            return Some(Progress::Partial(self));
        }
        let fields = std::mem::take(&mut self.fields);
        let number = |name: &str| fields.get(name)?.to_str()?.parse::<usize>().ok();
        let pairs = |list: &str| {
            let part = |part, at| fields.get(&format!("{list}_{part}_{at}"));
            let pair = |at| Some((part("key", at)?.to_str()?, part("val", at)?));
            (0..number(&format!("{list}_num"))?).map(pair).collect::<Option<HashMap<_, _>>>()
        };
        let argument = |at| fields.get(&format!("arg{at}")).cloned();
        self.spawn.programs.push(Program {
            ranks: number("nprocs").filter(|&ranks| ranks > 0)?,
            executable: fields.get("execname")?.clone(),
            arguments: (1..=number("argcnt")?).map(argument).collect::<Option<_>>()?,
            folder: pairs("info")?.remove("wdir").cloned(),
        });
        for (key, value) in pairs("preput")? {
            self.spawn.store.insert(key.into(), value.to_str()?.into());
        }
        let is_last = self.spawn.programs.len() >= number("totspawns")?;
        Some(if is_last { Progress::Whole(self.spawn) } else { Progress::Partial(self) })
    }
}

/// Farside's ranks write `%0a` for a newline, and `%25` for a percent sign.
fn unescape(mut rest: &[u8]) -> OsString {
    let mut text = Vec::new();
    loop {
        let byte;
        (byte, rest) = match rest {
            [b'%', b'0', b'a', rest @ ..] => (b'\n', rest),
            [b'%', b'2', b'5', rest @ ..] => (b'%', rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => return OsString::from_vec(text),
        };
        text.push(byte);
    }
}
