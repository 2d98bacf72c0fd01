//! MariaDB or MySQL. `LOCK_TEST_MYSQLD` chooses the program.

use std::fs;
use std::ops::Deref;
use std::path::Path;
use std::process::Command;

use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Row};

use super::program::Package;
use super::template::provide_data;
use super::{Server, run};
use crate::{Folder, Port, block_on};

const PACKAGE: Package = Package {
    apt: "mariadb-server",
    brew: "mariadb",
};

/// The log is written at each commit but not synced, which loses nothing when the server is killed.
const CHEAP: &[&str] = &[
    "--innodb-buffer-pool-size=32M",
    "--innodb-flush-log-at-trx-commit=2",
    "--innodb-doublewrite=0",
    "--innodb-use-native-aio=0",
    "--performance-schema=OFF",
];

/// A server with an empty database `locks`, and the user `root` with no password.
pub struct MySql {
    server: Server,
    is_mariadb: bool,
}

impl MySql {
    /// Starts a server with these extra arguments, such as `--wait-timeout=5`.
    pub fn start(arguments: &[&str]) -> Self {
        let program = PACKAGE.chosen_program("LOCK_TEST_MYSQLD", &["mariadbd", "mysqld"]);
        let version = run(Command::new(&program).arg("--version"));
        let is_mariadb = version.contains("MariaDB");
        let (folder, port) = (Folder::create(), Port::claim());
        let data = folder.path().join("data");
        provide_data(&folder, (version, CHEAP), || {
            initialize(&program, &data, is_mariadb);
        });
        // MySQL keeps its UUID there, and replicates only from a server with another.
        let _ = fs::remove_file(data.join("auto.cnf"));

        let socket = folder.entry("socket");
        let mut command = command(&program, &data, is_mariadb);
        command.args(["--bind-address=127.0.0.1", "--max-connections=2000"]);
        command.args([format!("--port={port}"), format!("--socket={socket}")]);
        command.arg(format!("--tmpdir={}", folder.path().display()));
        if !is_mariadb {
            command.args(["--mysqlx=OFF", "--skip-log-bin"]);
        }
        command.args(arguments);
        let is_ready = move || query(&admin(&socket), "SELECT 1").is_ok();
        let server = Server::new(command, folder, [port], is_ready);
        server.restart();
        let options = admin(&server.folder.entry("socket"));
        query(&options, "CREATE DATABASE locks").expect("create a database");
        Self { server, is_mariadb }
    }

    /// Whether it is MariaDB, and not MySQL.
    pub fn is_mariadb(&self) -> bool {
        self.is_mariadb
    }

    /// `mysql://root@127.0.0.1:port/locks`.
    pub fn url(&self) -> String {
        Self::url_at(self.port())
    }

    pub(crate) fn url_at(port: u16) -> String {
        format!("mysql://root@127.0.0.1:{port}/locks")
    }

    /// Runs statements as `root` in `locks`, and gives the rows as text. `NULL` is empty.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<Vec<String>> {
        self.query_in("locks", sql)
    }

    /// Like [`query`](Self::query), in another database.
    #[track_caller]
    pub fn query_in(&self, database: &str, sql: &str) -> Vec<Vec<String>> {
        let options = admin(&self.folder.entry("socket")).database(database);
        query(&options, sql).expect(sql)
    }

    /// Makes this server a replica, which replays the binary log of `source` from its start.
    pub fn follow(&self, source: &Self) {
        let (change, word) = if self.is_mariadb {
            ("MASTER", "MASTER")
        } else {
            ("REPLICATION SOURCE", "SOURCE")
        };
        let port = source.port();
        let follow = format!(
            "CHANGE {change} TO {word}_HOST='127.0.0.1', {word}_PORT={port}, {word}_USER='root', \
             {word}_CONNECT_RETRY=1; START REPLICA"
        );
        self.query_in("mysql", &follow);
    }

    /// Loads semi-synchronous replication, and gives how the names of its settings begin: for a
    /// primary, and for a replica.
    pub fn load_semi_sync(&self) -> [&'static str; 2] {
        if self.is_mariadb {
            return ["rpl_semi_sync_master", "rpl_semi_sync_slave"];
        }
        for role in ["source", "replica"] {
            self.query(&format!(
                "INSTALL PLUGIN rpl_semi_sync_{role} SONAME 'semisync_{role}.so'"
            ));
        }
        ["rpl_semi_sync_source", "rpl_semi_sync_replica"]
    }

    /// The value of a status variable of the whole server.
    pub fn status(&self, name: &str) -> String {
        self.query(&format!("SHOW GLOBAL STATUS LIKE '{name}'"))[0][1].clone()
    }

    /// Backs up `locks` from a snapshot, which locks no table, and gives the dump.
    pub fn back_up(&self) -> String {
        let mut dump = Command::new(PACKAGE.program(&["mariadb-dump", "mysqldump"]));
        dump.args(["--no-defaults", "--single-transaction", "--user=root"]);
        run(dump.args(["--socket", &self.folder.entry("socket"), "locks"]))
    }
}

impl Deref for MySql {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

fn admin(socket: &str) -> MySqlConnectOptions {
    MySqlConnectOptions::new()
        .socket(socket)
        .username("root")
        .ssl_mode(MySqlSslMode::Disabled)
}

fn query(options: &MySqlConnectOptions, sql: &str) -> sqlx::Result<Vec<Vec<String>>> {
    let rows = block_on(async {
        let mut connection = options.connect().await?;
        let rows = sqlx::raw_sql(AssertSqlSafe(sql))
            .fetch_all(&mut connection)
            .await?;
        connection.close().await.map(|()| rows)
    })?;
    let cell = |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into();
    let cells = rows.iter().map(|row| {
        (0..row.len())
            .map(|column| row.try_get_unchecked(column).map(cell))
            .collect()
    });
    cells.collect()
}

fn command(program: &Path, data: &Path, is_mariadb: bool) -> Command {
    let mut command = Command::new(program);
    command
        .arg("--no-defaults")
        .arg(format!("--datadir={}", data.display()))
        .args(CHEAP);
    command.arg(if is_mariadb {
        "--innodb-log-file-size=8M"
    } else {
        "--innodb-redo-log-capacity=8M"
    });
    command.args(nix::unistd::geteuid().is_root().then_some("--user=root"));
    command
}

fn initialize(program: &Path, data: &Path, is_mariadb: bool) {
    if is_mariadb {
        let beside = program.with_file_name("mariadb-install-db");
        let beside = Some(beside).filter(|path| path.is_file());
        let installer = beside.unwrap_or_else(|| PACKAGE.program(&["mariadb-install-db"]));
        let options = ["--auth-root-authentication-method=normal", "--skip-test-db"];
        run(command(&installer, data, true).args(options));
    } else {
        run(command(program, data, false).arg("--initialize-insecure"));
    }
}
