//! libpq's keywords, and where each gets its value: the URL, then a service, then a variable.

use std::collections::HashMap;
use std::path::PathBuf;
use std::{env, fs};

use crate::connect::url::{SERVER_PARAMETERS, StoreUrl, UrlError, invisible_in};
use crate::stores::sql::url::{POOL_PARAMETERS, Setting};

/// The keywords that are read, with the variable of each that has one.
const READ: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    // PGOPTIONS is not here, because it is sent as well as `options`, and not in its place.
    ("options", None),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("replication", None),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("requiressl", Some("PGREQUIRESSL")),
    ("service", Some("PGSERVICE")),
    ("ssl", None),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("user", Some("PGUSER")),
    // These are Prisma's.
    ("sslaccept", None),
    ("sslidentity", None),
];

/// The keywords that change nothing about locks, or matter only for a way of logging in that fails
/// with its own error.
const IGNORED: &[&str] = &[
    "client_encoding",
    "gssdelegation",
    "gsslib",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "krbsrvname",
    "load_balance_hosts",
    "max_protocol_version",
    "min_protocol_version",
    "oauth_client_id",
    "oauth_client_secret",
    "oauth_issuer",
    "oauth_scope",
    "scram_client_key",
    "scram_server_key",
    "ssl_max_protocol_version",
    "sslcompression",
    "sslkeylogfile",
    "sslpassword",
    "sslsni",
    "tcp_user_timeout",
    // Providers put these in their URLs, for Prisma, node-postgres and their own poolers.
    "pgbouncer",
    "supa",
    "uselibpqcompat",
    "workaround",
];

/// sqlx's names for libpq's keywords.
const ALIASES: &[(&str, &str)] = &[
    ("ssl-ca", "sslrootcert"),
    ("ssl-cert", "sslcert"),
    ("ssl-key", "sslkey"),
    ("ssl-mode", "sslmode"),
    ("ssl-root-cert", "sslrootcert"),
];

pub(super) struct Keywords(HashMap<&'static str, Setting>);

impl Keywords {
    pub(super) fn new(url: &StoreUrl) -> Result<Self, UrlError> {
        let ours = [&["schema", "accept"], SERVER_PARAMETERS].concat();
        let is_known = |name: &str| {
            let lists = [&*ours, IGNORED, POOL_PARAMETERS];
            lists.iter().any(|list| list.contains(&name))
                || keyword(name).or(server_setting(name)).is_some()
        };
        let known = format!("{}, and libpq's, as in docs/sql-urls.md", ours.join(", "));
        url.allow_if(is_known, &known)?;

        let mut keywords = Self(HashMap::new());
        keywords.add_parameters(url)?;
        keywords.add_hosts_and_path(url);
        let service = keywords.get("service").cloned();
        if let Some(service) = service.or_else(|| variable("PGSERVICE")) {
            keywords.add_service(&service)?;
        }
        for (keyword, name) in READ {
            if let Some(setting) = name.and_then(variable) {
                keywords.add(keyword, setting);
            }
        }
        // These choose the database, and so the locks. A variable from a `.env` file can end in CR.
        let names = ["dbname", "user"].map(|keyword| keywords.get(keyword));
        for setting in names.into_iter().flatten() {
            let problem = invisible_in(&format!("`{}`", setting.name), &setting.value);
            if let Some(problem) = problem.filter(|_| !setting.is_in_url) {
                return Err(UrlError::new(problem));
            }
        }
        Ok(keywords)
    }

    /// An empty value hides a variable, and asks for the default.
    pub(super) fn get(&self, keyword: &str) -> Option<&Setting> {
        let setting = self.0.get(keyword);
        setting.filter(|setting| !setting.value.is_empty())
    }

    pub(super) fn text(&self, keyword: &str) -> Option<String> {
        self.get(keyword).map(|setting| setting.value.clone())
    }

    /// Reads a keyword that has a fixed set of values. As in libpq, an empty value is an error here.
    pub(super) fn choice<T: Copy>(
        &self,
        keyword: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<(&Setting, T)>, UrlError> {
        let found = self.0.get(keyword);
        let chosen = found.map(|setting| Ok((setting, setting.one_of(choices)?)));
        chosen.transpose()
    }

    /// The file that a keyword names, or else the `default` one in `~/.postgresql`, if it is there.
    /// A URL with any of our own `tls` parameters gets no default files.
    pub(super) fn file(&self, url: &StoreUrl, keyword: &str, default: &str) -> Option<Setting> {
        self.get(keyword).cloned().or_else(|| {
            let is_own = url.parameters().any(|(name, _)| name.starts_with("tls"));
            let path = env::home_dir()?.join(".postgresql").join(default);
            let file = outside_url(&format!("~/.postgresql/{default}"), &path.to_string_lossy());
            (!is_own && path.exists()).then_some(file)
        })
    }

    /// The first value that a keyword is given stays.
    fn add(&mut self, keyword: &'static str, setting: Setting) {
        self.0.entry(keyword).or_insert(setting);
    }

    fn add_parameters(&mut self, url: &StoreUrl) -> Result<(), UrlError> {
        for (name, value) in url.parameters() {
            if let Some(keyword) = keyword(name)
                && let Some(other) = self.0.insert(keyword, Setting::in_url(name, value))
                && other.value != value
            {
                return Err(other.error(&format!("and `{name}` contradict each other")));
            }
        }
        Ok(())
    }

    /// As in libpq, `a:1,b/db` is short for `host=a,b`, `port=1,` and `dbname=db`.
    fn add_hosts_and_path(&mut self, url: &StoreUrl) {
        let hosts = url.hosts.iter();
        let names: Vec<_> = hosts.clone().map(|host| host.name.clone()).collect();
        let ports = hosts.map(|host| host.port.map(|port| port.to_string()).unwrap_or_default());
        for (keyword, value) in [
            ("host", names.join(",")),
            ("port", ports.collect::<Vec<_>>().join(",")),
            ("dbname", url.path.get(1..).unwrap_or_default().to_owned()),
        ] {
            if !value.is_empty() {
                self.add(keyword, Setting::in_url(keyword, &value));
            }
        }
    }

    fn add_service(&mut self, service: &Setting) -> Result<(), UrlError> {
        let own = env::var_os("PGSERVICEFILE").map(PathBuf::from);
        let own = own.or_else(|| Some(env::home_dir()?.join(".pg_service.conf")));
        let shared =
            env::var_os("PGSYSCONFDIR").map(|folder| PathBuf::from(folder).join("pg_service.conf"));
        let header = format!("[{}]", service.value);
        let mut files = own.into_iter().chain(shared).flat_map(fs::read_to_string);
        let text = files.find(|text| text.lines().any(|line| line.trim() == header));
        let text = text.ok_or_else(|| {
            service.error("is not in PGSERVICEFILE, ~/.pg_service.conf or PGSYSCONFDIR")
        })?;

        let lines = text.lines().map(str::trim).zip(1..);
        let section = lines.skip_while(|(line, _)| *line != header).skip(1);
        for (line, number) in section.take_while(|(line, _)| !line.starts_with('[')) {
            let (name, value) = line.split_once('=').unwrap_or_default();
            if let Some(keyword) = keyword(name) {
                self.add(keyword, outside_url(name, value));
            } else if !(line.is_empty() || line.starts_with('#') || IGNORED.contains(&name)) {
                let problem =
                    format!("has no keyword=value of libpq's in line {number} of its file");
                return Err(service.error(&problem));
            }
        }
        Ok(())
    }
}

/// The name in sqlx's parameter `options[name]`.
pub(super) fn server_setting(parameter: &str) -> Option<&str> {
    parameter.strip_prefix("options[")?.strip_suffix(']')
}

fn keyword(name: &str) -> Option<&'static str> {
    let own_names = READ.iter().map(|(keyword, _)| (*keyword, *keyword));
    let mut names = own_names.chain(ALIASES.iter().copied());
    names.find_map(|(known, keyword)| (known == name).then_some(keyword))
}

pub(super) fn variable(name: &str) -> Option<Setting> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    Some(outside_url(name, &value.to_string_lossy()))
}

fn outside_url(name: &str, value: &str) -> Setting {
    Setting {
        is_in_url: false,
        ..Setting::in_url(name, value)
    }
}
