//! Lists of byte strings as one: each is its length in four bytes, and then itself.

/// Joins the fields, each shorter than 4 GiB.
pub fn join(fields: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let mut joined = Vec::new();
    for field in fields {
        joined.extend((field.as_ref().len() as u32).to_le_bytes());
        joined.extend(field.as_ref());
    }
    joined
}

/// The inverse of [`join`], unless the bytes are cut short.
pub fn split(mut joined: &[u8]) -> Option<Vec<&[u8]>> {
    let mut fields = Vec::new();
    while !joined.is_empty() {
        let (len, rest) = joined.split_first_chunk()?;
        let (field, rest) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
        fields.push(field);
        joined = rest;
    }
    Some(fields)
}
