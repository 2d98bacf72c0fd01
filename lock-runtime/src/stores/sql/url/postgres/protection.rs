//! libpq's keywords for TLS and for other protection.

use std::path::Path;

use super::keywords::Keywords;
use crate::connect::url::{StoreUrl, UrlError};
use crate::stores::sql::url::security::{Asked, Spellings};
use crate::stores::sql::url::{Security, Setting, SslMode, refuse};

const MODES: &[(&str, SslMode)] = &[
    ("disable", SslMode::Disable),
    ("allow", SslMode::Allow),
    ("prefer", SslMode::Prefer),
    ("require", SslMode::Require),
    // This is node-postgres's word, which Heroku recommends.
    ("no-verify", SslMode::Require),
    ("verify-ca", SslMode::VerifyCa),
    ("verify-full", SslMode::VerifyFull),
];

const REQUIRED: &[(&str, bool)] = &[("disable", false), ("prefer", false), ("require", true)];

const IS_TLS_1_3: &[(&str, bool)] = &[
    ("TLSv1", false),
    ("TLSv1.1", false),
    ("TLSv1.2", false),
    ("TLSv1.3", true),
];

const SPELLINGS: Spellings = &[
    ("`tls_ca`", "`sslrootcert`"),
    ("`tls_cert`", "`sslcert`"),
    ("`tls_key`", "`sslkey`"),
    ("tls_verify=none", "sslmode=require"),
    ("tls_verify=ca", "sslmode=verify-ca"),
    ("tls_verify=full", "sslmode=verify-full"),
];

/// Whether the login must be bound to the TLS channel.
pub(super) fn binds_channel(keywords: &Keywords) -> Result<bool, UrlError> {
    let choice = keywords.choice("channel_binding", REQUIRED)?;
    Ok(matches!(choice, Some((_, true))))
}

pub(super) fn read(
    url: &StoreUrl,
    keywords: &Keywords,
    has_socket: bool,
) -> Result<Security, UrlError> {
    let binds_channel = binds_channel(keywords)?;
    // Direct negotiation only saves a round trip, but it does rule out plain text.
    let is_direct = [("postgres", false), ("direct", true)];
    let negotiation = keywords.choice("sslnegotiation", &is_direct)?;
    let is_direct = matches!(negotiation, Some((_, true)));
    let security = Security::new(url, asked(url, keywords, binds_channel || is_direct)?)?;
    if binds_channel && security.mode == SslMode::Disable {
        return Err(UrlError::new(
            "`channel_binding=require` needs TLS, which is turned off",
        ));
    }
    refuse_unsupported(url, keywords, security.mode, has_socket)?;
    Ok(security)
}

fn asked(url: &StoreUrl, keywords: &Keywords, needs_tls: bool) -> Result<Asked, UrlError> {
    let root = keywords.file(url, "sslrootcert", "root.crt");
    let system = root.as_ref().filter(|root| root.value == "system");
    let (mode, default_mode) = modes(keywords)?;
    if let Some(system) = system
        && url.parameter("tls").is_none()
        && mode
            .or(default_mode)
            .is_some_and(|mode| mode != SslMode::VerifyFull)
    {
        return Err(system.error("can be `system` only with `sslmode=verify-full`"));
    }
    let default_mode =
        default_mode.unwrap_or(system.map_or(SslMode::Prefer, |_| SslMode::VerifyFull));
    let ca = root.filter(|root| root.value != "system");
    // As in libpq, `require` verifies if there is a root file.
    let required = ca.as_ref().map_or(SslMode::Require, |_| SslMode::VerifyCa);
    let raise = |mode| match mode {
        SslMode::Allow | SslMode::Prefer if needs_tls => required,
        SslMode::Require => required,
        mode => mode,
    };
    let version = keywords.get("ssl_min_protocol_version");
    Ok(Asked {
        mode: mode.map(raise),
        default_mode: raise(default_mode),
        identity: identity(url, keywords)?,
        name: None,
        needs_tls_1_3: version.map_or(Ok(false), |least| least.one_of(IS_TLS_1_3))?,
        names: SPELLINGS,
        ca,
    })
}

/// The strongest mode that the URL asks for, and the strongest that anything else does.
fn modes(keywords: &Keywords) -> Result<(Option<SslMode>, Option<SslMode>), UrlError> {
    let mut modes: Vec<_> = keywords.choice("sslmode", MODES)?.into_iter().collect();
    if let Some(setting) = keywords.get("ssl") {
        let mode = if setting.flag()? {
            SslMode::Require
        } else {
            SslMode::Disable
        };
        modes.push((setting, mode));
    }
    if let Some(setting) = keywords.get("requiressl") {
        modes.extend(setting.flag()?.then_some((setting, SslMode::Require)));
    }
    if let Some(setting) = keywords.get("sslaccept") {
        modes.push((setting, setting.accepted_certificates()?));
    }
    let strongest = |is_in_url| {
        let modes = modes.iter().filter(|(from, _)| from.is_in_url == is_in_url);
        modes.map(|(_, mode)| *mode).max()
    };
    Ok((strongest(true), strongest(false)))
}

fn identity(url: &StoreUrl, keywords: &Keywords) -> Result<Option<(Setting, Setting)>, UrlError> {
    let modes = ["disable", "allow", "require"].map(|mode| (mode, mode));
    match keywords.choice("sslcertmode", &modes)? {
        Some((setting, "require")) => refuse(Some(setting), "use `allow`")?,
        Some((_, "disable")) => return Ok(None),
        _ => {}
    }
    // As in libpq, a missing certificate is no error. The server refuses the login if it needs one.
    let certificate = keywords.file(url, "sslcert", "postgresql.crt");
    let Some(certificate) = certificate.filter(|file| Path::new(&file.value).exists()) else {
        return Ok(None);
    };
    match keywords.file(url, "sslkey", "postgresql.key") {
        Some(key) => Ok(Some((certificate, key))),
        None if !certificate.is_in_url => Ok(None),
        None => Err(certificate.error("needs `sslkey`; a CA's file is `sslrootcert`")),
    }
}

fn refuse_unsupported(
    url: &StoreUrl,
    keywords: &Keywords,
    mode: SslMode,
    has_socket: bool,
) -> Result<(), UrlError> {
    if let Some((gss, true)) = keywords.choice("gssencmode", REQUIRED)? {
        refuse(Some(gss), "use `sslmode=verify-full` in place of GSSAPI")?;
    }
    let instead = "use `channel_binding=require` or `sslmode=verify-full`";
    refuse(keywords.get("require_auth"), instead)?;
    if has_socket {
        let instead = "keep the socket in a folder that only the server can write to";
        refuse(keywords.get("requirepeer"), instead)?;
    }
    if mode >= SslMode::VerifyCa {
        let list = keywords.file(url, "sslcrl", "root.crl");
        let revoked = list.as_ref().or(keywords.get("sslcrldir"));
        refuse(revoked, "pin the server's certificate with `sslrootcert`")?;
    }
    let instead = "give PEM files as `sslcert` and `sslkey`";
    refuse(keywords.get("sslidentity"), instead)
}
