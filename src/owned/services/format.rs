//! Formats a kernel's `printf` on the host.

use std::ffi::{CString, c_int};

/// A width or precision beyond this is cut to it, so that one call cannot ask for gigabytes.
const MAX_WIDTH: i64 = 1 << 16;

/// The arguments that are still to be formatted.
pub(super) enum Message<'a> {
    /// HIP's. A string is inline, and padded with zeros to a multiple of 8 bytes. Every other
    /// argument takes 8 bytes.
    Packed(&'a [u8]),
    /// OpenCL's, each of its own size.
    Apart(&'a [&'a [u8]]),
}

impl<'a> Message<'a> {
    fn value(&mut self) -> Option<&'a [u8]> {
        match self {
            Self::Packed(bytes) => bytes.split_off(..8),
            Self::Apart(values) => values.split_off_first().copied(),
        }
    }

    pub(super) fn word(&mut self) -> Option<u64> {
        let (value, mut word) = (self.value()?, [0; 8]);
        word.get_mut(..value.len())?.copy_from_slice(value);
        Some(u64::from_le_bytes(word))
    }

    fn float(&mut self) -> Option<f64> {
        match self.value()? {
            &[a, b, c, d] => Some(f32::from_le_bytes([a, b, c, d]).into()),
            value => value.try_into().ok().map(f64::from_le_bytes),
        }
    }

    pub(super) fn string(&mut self) -> Option<&'a [u8]> {
        let length = |bytes: &[u8]| bytes.iter().position(|&byte| byte == 0);
        let padded = match self {
            Self::Packed(bytes) => bytes.split_off(..(length(bytes)? + 1).next_multiple_of(8))?,
            Self::Apart(_) => self.value()?,
        };
        Some(&padded[..length(padded)?])
    }
}

/// The text. A conversion that is unknown or lacks its argument ends it, and is kept as written.
pub(super) fn format(mut rest: &[u8], mut message: Message<'_>) -> Vec<u8> {
    let mut text = Vec::new();
    while let Some(start) = rest.iter().position(|&byte| byte == b'%') {
        text.extend(&rest[..start]);
        rest = &rest[start..];
        let Some((converted, after)) = convert(&rest[1..], &mut message) else { break };
        text.extend(converted);
        rest = after;
    }
    text.extend(rest);
    text
}

fn take<'a>(rest: &mut &'a [u8], allowed: &[u8]) -> &'a [u8] {
    let (taken, after) = rest.split_at(rest.iter().take_while(|it| allowed.contains(it)).count());
    *rest = after;
    taken
}

/// A width or precision, written out or given as an argument.
fn number(rest: &mut &[u8], message: &mut Message<'_>) -> Option<c_int> {
    let value = match rest.strip_prefix(b"*") {
        Some(after) => {
            *rest = after;
            (message.word()? as i32).into()
        }
        None => take(rest, b"0123456789")
            .iter()
            .fold(0, |value, digit| MAX_WIDTH.min(value * 10 + i64::from(digit - b'0'))),
    };
    Some(value.clamp(-MAX_WIDTH, MAX_WIDTH) as c_int)
}

/// Formats the conversion that `rest` starts with, and returns what follows it.
fn convert<'a>(mut rest: &'a [u8], message: &mut Message<'_>) -> Option<(Vec<u8>, &'a [u8])> {
    let flags = take(&mut rest, b"-+ #0");
    let width = number(&mut rest, message)?;
    let precision = match rest.strip_prefix(b".") {
        Some(after) => {
            rest = after;
            number(&mut rest, message)?
        }
        None => -1,
    };
    let lanes = match rest.strip_prefix(b"v") {
        Some(after) => {
            rest = after;
            Some(usize::try_from(number(&mut rest, message)?).ok()?)
        }
        None => None,
    };
    let spare_bits = match take(&mut rest, b"hlzjtL") {
        b"hh" => 56,
        b"h" => 48,
        b"" | b"hl" => 32,
        _ => 0,
    };
    let (&conversion, rest) = rest.split_first()?;
    macro_rules! print {
        ($length:literal, $value:expr) => {{
            let format = CString::new([b"%", flags, b"*.*", $length, &[conversion]].concat()).ok()?;
            let value = $value;
            // SAFETY: the format is one conversion, which takes two `int`s and a value of this type.
            // No more is written than `buffer` has room for.
            let print = |buffer: &mut [u8]| unsafe {
                let (start, room) = (buffer.as_mut_ptr().cast(), buffer.len());
                libc::snprintf(start, room, format.as_ptr(), width, precision, value)
            };
            let mut text = vec![0; usize::try_from(print(&mut [0])).ok()? + 1];
            print(&mut text);
            text.pop();
            text
        }};
    }
    let one = |message: &mut Message<'_>| {
        Some(match conversion {
            b'%' => vec![b'%'],
            b'd' | b'i' => print!(b"ll", (message.word()? << spare_bits) as i64 >> spare_bits),
            b'u' | b'o' | b'x' | b'X' => print!(b"ll", message.word()? << spare_bits >> spare_bits),
            b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G' => {
                print!(b"", message.float()?)
            }
            b'c' => print!(b"", message.word()? as c_int),
            b'p' => print!(b"", message.word()? as usize as *const u8),
            b's' => {
                let string = CString::new(message.string()?).ok()?;
                print!(b"", string.as_ptr())
            }
            _ => return None,
        })
    };
    let Some(lanes) = lanes else { return Some((one(message)?, rest)) };
    // A vector of three takes the room of four.
    let vector = message.value()?;
    let size = Some(vector.len() / lanes.next_power_of_two()).filter(|&size| size > 0)?;
    let lanes = vector.chunks(size).take(lanes).map(|lane| one(&mut Message::Apart(&[lane])));
    Some((lanes.collect::<Option<Vec<_>>>()?.join(&b','), rest))
}

#[cfg(test)]
mod tests {
    fn string(text: &str) -> Vec<u8> {
        let mut bytes = text.as_bytes().to_vec();
        bytes.resize((text.len() + 1).next_multiple_of(8), 0);
        bytes
    }

    fn word(value: u64) -> Vec<u8> {
        value.to_le_bytes().into()
    }

    fn format(format: &str, arguments: &[Vec<u8>]) -> String {
        let arguments = arguments.concat();
        let message = super::Message::Packed(&arguments);
        String::from_utf8(super::format(format.as_bytes(), message)).unwrap()
    }

    #[test]
    fn conversions_follow_c() {
        let minus_one = || word(u32::MAX.into());
        let integers = [minus_one(), minus_one(), minus_one(), minus_one(), word(255)];
        assert_eq!(format("%d %u %ld %hhx %#06x", &integers), "-1 4294967295 4294967295 ff 0x00ff");
        let float = || word(1234.5678_f64.to_bits());
        assert_eq!(
            format("%.2f %g %10.1e", &[float(), float(), float()]),
            "1234.57 1234.57    1.2e+03"
        );
        let rest = [word(10), string("8 bytes!"), word(b'x'.into()), word(0x10)];
        assert_eq!(format("[%-*s] %c %p 100%%", &rest), "[8 bytes!  ] x 0x10 100%");
    }

    #[test]
    fn a_broken_format_is_kept_and_writes_nothing() {
        assert_eq!(format("%d and %d!", &[word(1)]), "1 and %d!");
        assert_eq!(format("a%nb %d", &[word(8), word(1)]), "a%nb %d");
        assert_eq!(format("%s %", &[word(u64::MAX)]), "%s %");
        assert_eq!(format("%99999999999999999999d", &[word(1)]).len(), 1 << 16);
        assert_eq!(format("%v0d %v99d", &[word(1), word(1)]), " %v99d");
    }
}
