//! This process's mappings, as `/proc/self/maps` and `/proc/self/smaps` list them.

use std::ops::Range;

/// One mapping.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    /// Never empty.
    pub addresses: Range<usize>,
    /// Such as `rw-p`.
    pub permissions: String,
    /// Of its first byte in its file.
    pub offset: u64,
    /// Of its file, or 0.
    pub inode: u64,
    /// Its file, a name such as `[heap]`, or nothing.
    pub path: String,
    /// The two-letter words of `VmFlags`, which only `smaps` has.
    pub flags: String,
}

impl Mapping {
    /// The mappings in the text of either file, in ascending order and with no overlap. The kernel
    /// lists one again if it grows between two reads, as the heap does to hold the text.
    pub fn parse_all(text: &str) -> Vec<Self> {
        let mut all = Vec::<Self>::new();
        for line in text.lines() {
            match (line.strip_prefix("VmFlags:"), all.last_mut()) {
                (Some(flags), Some(last)) => last.flags = flags.into(),
                (_, last) => {
                    let rest = last.map_or(0, |it| it.addresses.end)..usize::MAX;
                    all.extend(Self::parse(line).and_then(|it| it.within(&rest)));
                }
            }
        }
        all
    }

    fn parse(line: &str) -> Option<Self> {
        let mut words = line.splitn(6, ' ');
        let (start, end) = words.next()?.split_once('-')?;
        let addresses =
            usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let mapping = Self {
            addresses,
            permissions: words.next()?.into(),
            offset: u64::from_str_radix(words.next()?, 16).ok()?,
            inode: words.nth(1)?.parse().ok()?,
            path: words.next().unwrap_or_default().trim_start().into(),
            flags: String::new(),
        };
        Some(mapping).filter(|it| !it.addresses.is_empty())
    }

    pub(super) fn is_shared(&self) -> bool {
        self.permissions.ends_with('s')
    }

    /// Its part among `addresses`, if it has one.
    pub(super) fn within(&self, addresses: &Range<usize>) -> Option<Self> {
        let start = self.addresses.start.max(addresses.start);
        let end = self.addresses.end.min(addresses.end);
        let offset = self.offset.wrapping_add((start - self.addresses.start) as u64);
        (start < end).then(|| Self { addresses: start..end, offset, ..self.clone() })
    }
}

/// The text of a file in `/proc/self`.
pub(super) fn read(name: &str) -> std::io::Result<String> {
    let read = || std::fs::read(format!("/proc/self/{name}"));
    Ok(String::from_utf8_lossy(&crate::shm::spare::lend(read)?).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_that_is_listed_twice_counts_once() {
        let line = |end| format!("1000-{end} rw-p 00000000 00:00 0    [heap]\nVmFlags: rd wr\n");
        let all = Mapping::parse_all(&["3000", "3000", "5000"].map(line).concat());
        assert!(all.iter().map(|it| it.addresses.clone()).eq([0x1000..0x3000, 0x3000..0x5000]));
        assert!(all.iter().all(|it| it.path == "[heap]" && it.flags == " rd wr"));
    }
}
