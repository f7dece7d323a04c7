//! What the commands take in: files of a bounded size, names and durations.

use std::{fs::File, io::Read, ops::RangeInclusive, path::Path, time::Duration};

use anyhow::{Context, ensure};
use jiff::SignedDuration;

/// What messages call a file, or standard input for `-`.
pub fn name(path: &Path) -> String {
    if is_stdin(path) { "<stdin>".to_owned() } else { path.display().to_string() }
}

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// A whole file, or standard input for `-`.
pub fn read(path: &Path, max_mib: usize) -> anyhow::Result<Vec<u8>> {
    let (name, limit) = (name(path), (max_mib as u64) << 20);
    let fits = |size: u64| {
        ensure!(size <= limit, "{name} is larger than {max_mib} MiB, the limit for one file");
        Ok(())
    };
    let source: Box<dyn Read> = if is_stdin(path) {
        Box::new(std::io::stdin())
    } else {
        let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        // The limit can be gigabytes, which take long to read. A pipe has no size, and is measured below.
        fits(file.metadata().map_or(0, |metadata| metadata.len()))?;
        Box::new(file)
    };
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
    fits(bytes.len() as u64)?;
    Ok(bytes)
}

/// A whole file as text. This follows a byte order mark, which PowerShell and spreadsheets write.
pub fn read_text(path: &Path, max_mib: usize) -> anyhow::Result<String> {
    let bytes = read(path, max_mib)?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "{} is not valid {}", name(path), encoding.name());
    Ok(text.into_owned())
}

pub fn is_dns_label(text: &str) -> bool {
    let is_legal = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=63).contains(&text.len()) && text.chars().all(is_legal) && text.trim_matches('-') == text
}

/// The parser of a flag that takes a duration within a range of seconds.
pub fn duration(seconds: RangeInclusive<i64>) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    let [least, most] = [*seconds.start(), *seconds.end()].map(SignedDuration::from_secs);
    move |text| {
        let parsed = text.parse::<SignedDuration>().ok().filter(|parsed| (least..=most).contains(parsed));
        parsed
            .map(SignedDuration::unsigned_abs)
            .ok_or_else(|| format!("write a duration from {least:#} to {most:#}, such as 90s"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_may_be_exactly_as_large_as_the_limit() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(1 << 20).unwrap();
        assert_eq!(read(file.path(), 1).unwrap().len(), 1 << 20);
        file.as_file().set_len((1 << 20) + 1).unwrap();
        assert!(read(file.path(), 1).unwrap_err().to_string().contains("larger than 1 MiB"));
    }

    #[test]
    fn a_duration_is_held_to_its_range() {
        let parse = duration(2..=600);
        assert_eq!(["2s", "1m30s", "10m"].map(|text| parse(text).unwrap().as_secs()), [2, 90, 600]);
        for text in ["1s", "-5s", "601s", "90", ""] {
            assert_eq!(parse(text).unwrap_err(), "write a duration from 2s to 10m, such as 90s");
        }
    }
}
