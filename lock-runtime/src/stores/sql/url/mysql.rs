//! A MySQL or MariaDB URL, with sqlx's parameters and the option names of `mysql` and `mariadb`.

use std::time::Duration;

use super::security::{Asked, Spellings};
use super::{
    POOL_PARAMETERS, Security, Server, Setting, SslMode, host_name, refuse, refuse_nul, unix_socket,
};
use crate::connect::socket::Target;
use crate::connect::url::{Address, Risk, SERVER_PARAMETERS, StoreUrl, UrlError};

/// The options that are read here or by the login.
const READ: &[&str] = &[
    "connect-timeout",
    "database",
    "enable-cleartext-plugin",
    "get-server-public-key",
    "host",
    "password",
    "port",
    "protocol",
    "skip-ssl",
    "socket",
    "ssl",
    "ssl-ca",
    "ssl-cert",
    "ssl-fips-mode",
    "ssl-key",
    "ssl-mode",
    "ssl-verify-server-cert",
    "sslaccept",
    "sslca",
    "sslcert",
    "sslkey",
    "sslmode",
    "tls-sni-servername",
    "tls-version",
    "user",
];

/// The options that do not concern locks. Each connection is set up as the statements need it, so
/// `init-command` is not run, and the character set and the time zone are not applied.
const IGNORED: &[&str] = &[
    "character-sets-dir",
    "charset",
    "collation",
    "compress",
    "compression-algorithms",
    "default-auth",
    "default-character-set",
    "init-command",
    "local-infile",
    "max-allowed-packet",
    "net-buffer-length",
    "plugin-dir",
    "reconnect",
    "secure-auth",
    "time-zone",
    "timezone",
    "zstd-compression-level",
];

/// The options that can't be honoured, and what to do about each.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("bind-address", "remove it"),
    ("defaults-extra-file", "put the file's options in the URL"),
    ("defaults-file", "put the file's options in the URL"),
    ("login-path", "put the file's options in the URL"),
    ("server-public-key-path", "verify the server with `ssl-ca`"),
    (
        "ssl-capath",
        "put the certificates in one file for `ssl-ca`",
    ),
    ("ssl-cipher", "limit the ciphers on the server"),
    ("ssl-crl", "pin the server's certificate with `ssl-ca`"),
    ("ssl-crlpath", "pin the server's certificate with `ssl-ca`"),
    ("ssl-fp", "pin the server's certificate with `ssl-ca`"),
    ("ssl-fplist", "pin the server's certificate with `ssl-ca`"),
    ("sslidentity", "give PEM files as `ssl-cert` and `ssl-key`"),
    ("tls-ciphersuites", "limit the ciphers on the server"),
];

const MODES: &[(&str, SslMode)] = &[
    ("DISABLED", SslMode::Disable),
    ("PREFERRED", SslMode::Prefer),
    ("REQUIRED", SslMode::Require),
    ("VERIFY_CA", SslMode::VerifyCa),
    ("VERIFY_IDENTITY", SslMode::VerifyFull),
];

const SPELLINGS: Spellings = &[
    ("`tls_ca`", "`ssl-ca`"),
    ("`tls_cert`", "`ssl-cert`"),
    ("`tls_key`", "`ssl-key`"),
    ("tls_verify=none", "ssl-mode=REQUIRED"),
    ("tls_verify=ca", "ssl-mode=VERIFY_CA"),
    ("tls_verify=full", "ssl-mode=VERIFY_IDENTITY"),
];

pub(crate) struct MySqlUrl {
    pub server: Server,
    pub database: String,
    pub security: Security,
    pub connect_timeout: Option<Duration>,
    /// Whether `mysql_clear_password` may be used, over TLS or a socket.
    pub allows_clear_text: bool,
    /// Whether, over plain TCP, the password may be encrypted with a key that the server sends.
    pub trusts_public_key: bool,
    /// The risks that `?accept=` lists.
    pub accepts_replica: bool,
    pub accepts_async_fallback: bool,
}

/// A URL's parameters as `mysql` reads its options, in whose names `_` is the same as `-`.
struct MySqlOptions<'a>(&'a StoreUrl);

impl MySqlUrl {
    pub(crate) fn new(url: &StoreUrl) -> Result<Self, UrlError> {
        let ours = [&["mode", "connections", "accept"], SERVER_PARAMETERS].concat();
        let is_known = |name: &str| {
            let supported = READ.iter().chain(IGNORED).chain(POOL_PARAMETERS);
            let mut theirs = supported.chain(UNSUPPORTED.iter().map(|(name, _)| name));
            ours.contains(&name) || theirs.any(|known| is_same_option(known, name))
        };
        let known = format!("{}, and those in docs/sql-urls.md", ours.join(", "));
        url.allow_if(is_known, &known)?;
        refuse_nul(url)?;
        let options = MySqlOptions(url);
        for (name, instead) in UNSUPPORTED {
            refuse(options.get(name).as_ref(), instead)?;
        }
        let limit = options.get("connect-timeout");
        let limit = limit.as_ref().map(Setting::time_limit);
        let [accepts_replica, accepts_async_fallback] =
            url.accepts([Risk::Replica, Risk::AsyncFallback])?;
        Ok(Self {
            server: options.server()?,
            database: options.database()?,
            security: Security::new(url, options.protection()?)?,
            connect_timeout: limit.transpose()?.flatten(),
            allows_clear_text: options.allows("enable-cleartext-plugin")?,
            trusts_public_key: options.allows("get-server-public-key")?,
            accepts_replica,
            accepts_async_fallback,
        })
    }
}

impl MySqlOptions<'_> {
    fn all(&self, option: &str) -> impl Iterator<Item = Setting> {
        let parameters = self.0.parameters();
        let found = parameters.filter(move |(name, _)| is_same_option(option, name));
        found.map(|(name, value)| Setting::in_url(name, value))
    }

    fn get(&self, option: &str) -> Option<Setting> {
        self.all(option).find(|setting| !setting.value.is_empty())
    }

    fn text(&self, option: &str) -> Option<String> {
        self.get(option).map(|setting| setting.value)
    }

    /// A switch is on unless it is turned off, under either of its spellings.
    fn allows(&self, switch: &str) -> Result<bool, UrlError> {
        let mut settings = self.all(switch);
        settings.try_fold(true, |allows, setting| Ok(setting.flag()? && allows))
    }

    fn server(&self) -> Result<Server, UrlError> {
        let (mut host, mut port) = (String::new(), 3306);
        if !self.0.hosts.is_empty() {
            Address { host, port } = self.0.address(port)?;
        }
        if let Some(setting) = self.get("host") {
            host = host_name(&setting, &setting.value)?;
        }
        if let Some(setting) = self.get("port") {
            port = setting.port(&setting.value)?;
        }
        let in_host = host
            .starts_with(['/', '@'])
            .then(|| std::mem::take(&mut host));
        let mut socket = self.text("socket").or(in_host);
        if let Some(protocol) = self.get("protocol") {
            let wants_socket = protocol.one_of(&[("TCP", false), ("SOCKET", true)])?;
            if wants_socket && socket.is_none() {
                return Err(protocol.error("needs the path in `socket`"));
            }
            socket = socket.filter(|_| wants_socket);
        }
        if host.is_empty() {
            host = "localhost".to_owned();
        }
        let address = Address { host, port };
        let target = socket.map_or(Target::Tcp(address.clone()), |path| unix_socket(&path));
        Ok(Server { address, target })
    }

    fn database(&self) -> Result<String, UrlError> {
        let in_path = self.0.path.strip_prefix('/').map(str::to_owned);
        let name = self.text("database").or(in_path);
        name.ok_or_else(|| {
            let scheme = &self.0.scheme;
            UrlError::new(format!(
                "the database is missing, as in {scheme}://user@host/database"
            ))
        })
    }

    fn protection(&self) -> Result<Asked, UrlError> {
        let fips = self.get("ssl-fips-mode");
        let fips = fips.filter(|fips| fips.flag().unwrap_or(true));
        refuse(fips.as_ref(), "remove it")?;
        let either = |name, alias| self.get(name).or_else(|| self.get(alias));
        let ca = either("ssl-ca", "sslca");
        let identity = match (either("ssl-cert", "sslcert"), either("ssl-key", "sslkey")) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => {
                return Err(UrlError::new(
                    "`ssl-cert` and `ssl-key` must be given together; a CA's file is `ssl-ca`",
                ));
            }
        };
        Ok(Asked {
            mode: self.mode(ca.is_some())?,
            default_mode: ca.as_ref().map_or(SslMode::Prefer, |_| SslMode::VerifyCa),
            ca,
            identity,
            name: self.text("tls-sni-servername"),
            needs_tls_1_3: self.needs_tls_1_3()?,
            names: SPELLINGS,
        })
    }

    /// The strongest mode that any option asks for.
    fn mode(&self, has_ca: bool) -> Result<Option<SslMode>, UrlError> {
        let mut modes = Vec::new();
        for setting in self.all("ssl-mode").chain(self.all("sslmode")) {
            modes.push(setting.one_of(MODES)?);
        }
        for setting in self.all("ssl") {
            modes.push(match &*setting.value.replace(' ', "") {
                // PlanetScale hands this out.
                r#"{"rejectUnauthorized":true}"# => SslMode::VerifyFull,
                _ if !setting.flag()? => SslMode::Disable,
                _ if has_ca => SslMode::VerifyCa,
                _ => SslMode::Require,
            });
        }
        for (name, mode) in [
            ("skip-ssl", SslMode::Disable),
            ("ssl-verify-server-cert", SslMode::VerifyFull),
        ] {
            for setting in self.all(name) {
                modes.extend(setting.flag()?.then_some(mode));
            }
        }
        for setting in self.all("sslaccept") {
            modes.push(setting.accepted_certificates()?);
        }
        Ok(modes.into_iter().max())
    }

    fn needs_tls_1_3(&self) -> Result<bool, UrlError> {
        let Some(setting) = self.get("tls-version") else {
            return Ok(false);
        };
        let versions: Vec<_> = setting.value.split(',').map(str::trim).collect();
        if !versions.contains(&"TLSv1.2") && !versions.contains(&"TLSv1.3") {
            return Err(setting.error("must list TLSv1.2 or TLSv1.3"));
        }
        Ok(!versions.contains(&"TLSv1.2"))
    }
}

fn is_same_option(first: &str, second: &str) -> bool {
    first.split(['-', '_']).eq(second.split(['-', '_']))
}
