//! Sizes and figures, as people type and read them.

/// Reads a size as nccl-tests does: a number, perhaps with a fraction, then K, M or G for powers of
/// 1024. `KB` and `KiB` mean the same as `K`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    let bytes = number.trim().parse::<f64>().ok().zip(shift).map(|(n, s)| n * f64::from(1 << s));
    match bytes {
        Some(bytes) if (0.0..=(1u64 << 50) as f64).contains(&bytes) => Ok(bytes as u64),
        Some(bytes) if bytes > 0.0 => Err("no machine holds that many bytes".into()),
        _ => Err("expected a size such as 4096, 64K, 1.5M or 2G".into()),
    }
}

/// A size in the largest binary unit that divides it.
pub fn size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| bytes != 0 && bytes.trailing_zeros() >= *shift) {
        Some((shift, unit)) => format!("{} {unit}", bytes >> shift),
        None => format!("{bytes} B"),
    }
}

/// A figure to three significant digits, or to the unit if it is larger.
pub fn figure(value: f64) -> String {
    let decimals = [99.95, 9.995].iter().filter(|&&limit| value.abs() < limit).count();
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_sizes() {
        for (text, bytes) in
            [("0", 0), ("8", 8), ("64k", 65536), ("1.5M", 3 << 19), ("2GiB", 2 << 30)]
        {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "K", "-1", "4X", "nan", "1e99", "99999999999G"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn writes_sizes_and_figures() {
        assert_eq!([0, 1000, 3 << 19, 1 << 28].map(size), ["0 B", "1000 B", "1536 KiB", "256 MiB"]);
        assert_eq!([0.5, 9.999, 15.44, 4266.4].map(figure), ["0.50", "10.0", "15.4", "4266"]);
    }
}
