//! Refusing a server that is too old for our statements.

use crate::contract::StoreError;

/// The oldest versions. MySQL and MariaDB got `SKIP LOCKED` in theirs, and PostgreSQL the catalog
/// column by which the tables' keys are checked.
const OLDEST: [(&str, [u32; 2]); 3] = [
    ("PostgreSQL", [11, 0]),
    ("MariaDB", [10, 6]),
    ("MySQL", [8, 0]),
];

/// `version` is what `SELECT version()` gave. A text that names no version passes, since it comes
/// from a compatible product whose numbers we don't know.
pub(super) fn require_supported(version: &str) -> Result<(), StoreError> {
    let named = OLDEST.iter().find(|(product, _)| version.contains(product));
    let (product, oldest) = named.unwrap_or(&OLDEST[2]);
    let number = version.trim_start_matches(product).trim_start();
    let mut parts = number
        .split(|c: char| !c.is_ascii_digit())
        .map(str::parse::<u32>);
    let (Some(Ok(major)), minor) = (parts.next(), parts.next().and_then(Result::ok)) else {
        return Ok(());
    };
    let minor = minor.unwrap_or(0);
    if [major, minor] >= *oldest {
        return Ok(());
    }
    Err(StoreError::config(format!(
        "the server is {product} {major}.{minor}, and locks need {product} {}.{} or later; upgrade it",
        oldest[0], oldest[1]
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_product_has_its_own_oldest_version() {
        for (version, is_supported) in [
            ("PostgreSQL 9.6.24 on x86_64-pc-linux-gnu", false),
            ("PostgreSQL 10.23 on x86_64-pc-linux-gnu", false),
            ("PostgreSQL 11.0, compiled by Visual C++", true),
            ("PostgreSQL 19beta1 on aarch64", true),
            ("5.7.44-log", false),
            ("8.0.11", true),
            ("9.6.0", true),
            ("10.5.23-MariaDB-0+deb11u1", false),
            ("10.6.4-MariaDB", true),
            ("10.11.6-MariaDB-log", true),
            ("another product", true),
        ] {
            assert_eq!(
                require_supported(version).is_ok(),
                is_supported,
                "{version}"
            );
        }
    }
}
