//! Which of a cluster's slots a key is in, and a hash tag for each slot.

use fencepost_core::runtime::fork::PerProcess;

pub(super) const SLOTS: usize = 16384;

/// CRC-16/XMODEM, a byte at a time.
fn checksum(bytes: &[u8]) -> u16 {
    bytes.iter().fold(0, |sum, &byte| {
        let top = (sum >> 8) ^ u16::from(byte);
        let top = top ^ (top >> 4);
        (sum << 8) ^ (top << 12) ^ (top << 5) ^ top
    })
}

/// Only the text in a key's first braces counts, unless there is none.
pub(super) fn slot(key: &[u8]) -> usize {
    let in_braces = || {
        let rest = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
        Some(&rest[..rest.iter().position(|&byte| byte == b'}')?])
    };
    let hashed = in_braces().filter(|tag| !tag.is_empty()).unwrap_or(key);
    usize::from(checksum(hashed)) % SLOTS
}

/// The lowest number that is in the same slot as `key`. The key itself will not do as a tag, since
/// it may have a `}` in it.
pub(in crate::store::redis) fn tag(key: &str) -> u32 {
    static TAGS: PerProcess<Vec<u32>> = PerProcess::new(|| {
        let mut tags = vec![0; SLOTS];
        for number in (0..=HIGHEST_TAG).rev() {
            tags[slot(number.to_string().as_bytes())] = number;
        }
        tags
    });
    TAGS.get()[slot(key.as_bytes())]
}

/// The numbers up to this one reach every slot.
const HIGHEST_TAG: u32 = 109_757;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_those_that_a_server_gives() {
        for (key, expected) in [
            ("123456789", 12739),
            ("lock:é", 11785),
            ("a{b}{c}", 3300),
            ("a{}{c}", 2440),
            ("}a{{b}}", 6215),
            ("a{b", 13340),
        ] {
            assert_eq!(slot(key.as_bytes()), expected, "{key}");
        }
    }

    #[test]
    fn every_slot_has_a_tag() {
        let mut seen = vec![false; SLOTS];
        for key in (0..=HIGHEST_TAG).map(|number| number.to_string()) {
            let own = slot(key.as_bytes());
            assert_eq!(slot(format!("a:{{{}}}}}b", tag(&key)).as_bytes()), own);
            seen[own] = true;
        }
        assert!(!seen.contains(&false));
    }
}
