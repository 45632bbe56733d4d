//! PMI-1's text, as pure functions that take any bytes.

use std::fmt::Write;
use std::iter::repeat_n;
use std::ops::Range;
use std::str::FromStr;

use farside_core::{Result, ensure, error};

use crate::launch::Placement;

/// One line from the server: `cmd=NAME`, then `field=value` pairs, separated by spaces.
#[derive(Debug)]
pub struct Reply(String);

impl Reply {
    /// Accepts a whole line of text that names a command.
    pub fn parse(line: &[u8]) -> Result<Self> {
        let text = line.strip_suffix(b"\n").and_then(|text| str::from_utf8(text).ok());
        let reply = text.map(|text| Self(text.into())).filter(|reply| reply.find("cmd").is_some());
        reply.ok_or_else(|| {
            let start = line[..line.len().min(80)].escape_ascii();
            error!(Other, "the launcher sent `{start}`, which is not PMI-1")
        })
    }

    /// Whether this is the reply called `command`.
    pub fn is(&self, command: &str) -> bool {
        self.find("cmd") == Some(command)
    }

    /// Passes the reply on if it is `command` and reports success.
    pub fn expect(self, command: &str) -> Result<Self> {
        let succeeded = self.is(command) && self.find("rc").is_none_or(|code| code == "0");
        ensure!(succeeded, Other, "the launcher answered `{}`", self.0.escape_debug());
        Ok(self)
    }

    /// The value of a field that must be there.
    pub fn field<T: FromStr>(&self, name: &str) -> Result<T> {
        self.find(name).and_then(|value| value.parse().ok()).ok_or_else(|| {
            error!(Other, "the launcher's answer `{}` has no valid {name}", self.0.escape_debug())
        })
    }

    fn find(&self, name: &str) -> Option<&str> {
        self.0.split_ascii_whitespace().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }
}

const END: char = '.';

/// Writes bytes as hexadecimal with a mark at the end, so that the text can be cut anywhere.
pub fn encode(value: &[u8]) -> String {
    let mut text = String::with_capacity(2 * value.len() + 1);
    for byte in value {
        write!(text, "{byte:02x}").expect("a string takes any write");
    }
    text.push(END);
    text
}

/// Whether `text` reaches the end of what [`encode`] wrote.
pub fn is_whole(text: &str) -> bool {
    text.ends_with(END)
}

/// The inverse of [`encode`].
pub fn decode(text: &str) -> Option<Vec<u8>> {
    let (pairs, []) = text.strip_suffix(END)?.as_bytes().as_chunks() else { return None };
    let digit = |byte| char::from(byte).to_digit(16);
    pairs.iter().map(|&[high, low]| Some((digit(high)? << 4 | digit(low)?) as u8)).collect()
}

/// Reads a `PMI_process_mapping` for `size` ranks, which is not 0.
///
/// The text is `(vector,ITEM,...)`, and its items repeat until every rank has a place. An item is
/// a block or, from Hydra, `[BLOCK,...]xTIMES`.
pub fn parse_mapping(text: &str, size: usize) -> Option<Placement> {
    let items = text.strip_prefix("(vector,")?.strip_suffix(')')?;
    if let Some((machines, ranks)) = parse_block(items) {
        return Some(Placement::block_cyclic(size, ranks, machines.len()));
    }
    let mut groups = Vec::new();
    for item in split_list(items) {
        let repeated = item.strip_prefix('[').and_then(|item| item.split_once("]x"));
        let (blocks, times) = repeated.unwrap_or((item, "1"));
        let blocks: Vec<_> = split_list(blocks).map(parse_block).collect::<Option<_>>()?;
        groups.push((blocks, times.parse().ok().filter(|&times| times > 0)?));
    }
    let blocks = groups.iter().flat_map(|(blocks, times)| repeat_n(blocks, *times).flatten());
    let places =
        blocks.flat_map(|(machines, ranks)| machines.clone().flat_map(|it| repeat_n(it, *ranks)));
    Some(Placement::by_name(places.cycle().take(size)))
}

/// The machines of `(first machine,machines,ranks on each)` or of a bare machine number, and the
/// ranks on each.
fn parse_block(text: &str) -> Option<(Range<u32>, usize)> {
    let triple = text.strip_prefix('(').and_then(|text| text.strip_suffix(')'));
    let numbers = triple.unwrap_or(text).split(',').map(|number| number.parse().ok());
    let (first, machines, ranks) = match (triple, &numbers.collect::<Option<Vec<u32>>>()?[..]) {
        (Some(_), &[first, machines @ 1..=u32::MAX, ranks @ 1..=u32::MAX]) => {
            (first, machines, ranks)
        }
        (None, &[machine]) => (machine, 1, 1),
        _ => return None,
    };
    Some((first..first.checked_add(machines)?, ranks as usize))
}

/// Splits at the commas that no bracket encloses.
fn split_list(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_isize;
    text.split(move |symbol| {
        depth += isize::from("([".contains(symbol)) - isize::from(")]".contains(symbol));
        symbol == ',' && depth == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_found_in_any_order() {
        let reply = Reply::parse(b"cmd=get_result  value=a=b rc=0 msg=success \n").unwrap();
        let reply = reply.expect("get_result").unwrap();
        assert_eq!(reply.field::<String>("value").unwrap(), "a=b");
        assert!(reply.field::<String>("val").is_err());
        assert!(reply.field::<usize>("msg").is_err());
    }

    #[test]
    fn failures_and_garbage_are_errors() {
        for line in [&b""[..], b"\n", b"cmd=maxes", b"rc=0\n", b"cmd=\xff\n"] {
            assert!(Reply::parse(line).is_err(), "{line:?}");
        }
        for line in [&b"cmd=put_result rc=-1\n"[..], b"cmd=maxes rc=0\n"] {
            assert!(Reply::parse(line).unwrap().expect("put_result").is_err());
        }
    }

    #[test]
    fn values_survive_encoding() {
        for value in [vec![], (0..=255).collect()] {
            assert_eq!(decode(&encode(&value)), Some(value));
        }
        for text in ["", "00", "0.", "+1.", "é.", "00.00."] {
            assert_eq!(decode(text), None, "{text}");
        }
    }

    #[test]
    fn mappings_expand_and_repeat() {
        let expand = |text, size| {
            let placement = parse_mapping(text, size).unwrap();
            Vec::from_iter((0..size).map(|rank| placement.of(rank)))
        };
        assert_eq!(expand("(vector,(0,2,2))", 4), [0, 0, 1, 1]);
        assert_eq!(expand("(vector,(0,2,1))", 5), [0, 1, 0, 1, 0]);
        assert_eq!(expand("(vector,(0,1,3),(1,2,1))", 5), [0, 0, 0, 1, 2]);
        assert_eq!(expand("(vector,(0,4294967295,4294967295))", 2), [0, 0]);
        assert_eq!(expand("(vector,(0,2,1),0)", 3), [0, 1, 0]);
        assert_eq!(expand("(vector,[(0,1,2),1]x2,2)", 7), [0, 0, 1, 0, 0, 1, 2]);
        for blocks in [
            "",
            "()",
            "[0]x0",
            "[]x2",
            "[0",
            "0,",
            "(0,0,1)",
            "(0,1,0)",
            "(0,1)",
            "(-1,1,1)",
            "(4294967295,2,1)",
        ] {
            assert_eq!(parse_mapping(&format!("(vector,{blocks})"), 2), None, "{blocks}");
        }
    }
}
