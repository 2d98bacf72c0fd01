//! MariaDB or MySQL with a replica, in either mode.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use super::pair::Pair;
use super::{Fate, Operation, Probe, Site, repeat_for, restart_in_turn, stall};
use crate::deployment::sql::stored_in_mysql;
use crate::operations::holder::LOOPS;
use crate::operations::probe::CREATE_TABLE;
use crate::server::MySql;
use crate::{Deployment, Form, wait};

/// The default of `?connections=` in row mode.
const ROW_CONNECTIONS: usize = 64;

pub(super) struct MySqlSite {
    pair: Arc<Pair<MySql>>,
    deployment: Deployment,
}

/// Unlike `root`, this user can't write to a server that is read-only.
fn url_at(port: u16) -> String {
    format!("mysql://app@127.0.0.1:{port}/locks")
}

impl MySqlSite {
    pub(super) fn start(form: Form) -> Self {
        let log = ["--log-bin=binlog", "--binlog-format=ROW", "--sync-binlog=0"];
        let primary = MySql::start(&[&log[..], &["--server-id=1"]].concat());
        let replica = MySql::start(&["--server-id=2", "--relay-log=relay", "--read-only"]);
        primary.query("CREATE USER app; GRANT ALL ON locks.* TO app");
        primary.query(CREATE_TABLE);
        // The primary's log makes the database too.
        replica.query("DROP DATABASE locks");
        replica.follow(&primary);
        let url_at = match form {
            Form::MySqlRow => |port| url_at(port) + "?mode=row",
            _ => url_at,
        };
        let pair = Arc::new(Pair::new([primary, replica], url_at, stored_in_mysql));
        let deployment = Deployment::of(form, pair.clone());
        Self { pair, deployment }
    }

    fn locks_rows(&self) -> bool {
        self.deployment.form() == Form::MySqlRow
    }

    /// Waits until the replica has all that the primary has committed by now.
    fn await_replica(&self) {
        let marker = format!("marker_{}", fastrand::u64(..));
        let statement = format!("CREATE DATABASE {marker}");
        self.pair.first.query(&statement);
        let find = format!("SHOW DATABASES LIKE '{marker}'");
        wait::until("the replica to catch up", || {
            !self.pair.second.query_in("mysql", &find).is_empty()
        });
    }
}

impl Site for MySqlSite {
    fn deployment(&self) -> &Deployment {
        &self.deployment
    }

    fn operations(&self) -> &'static [Operation] {
        use Operation::*;
        &[Backup, Stall, ReadOnly, RollingRestart, FailOver]
    }

    fn perform(&self, operation: Operation, spell: Duration) -> Fate {
        let (primary, replica) = (&self.pair.first, &self.pair.second);
        match operation {
            Operation::Backup => repeat_for(spell, || assert!(primary.back_up().contains("lock_"))),
            Operation::Stall => stall(&[primary], spell),
            Operation::ReadOnly => {
                primary.query("SET GLOBAL read_only = 1");
                sleep(spell);
                primary.query("SET GLOBAL read_only = 0");
            }
            Operation::RollingRestart => {
                restart_in_turn(&self.deployment, spell, || self.await_replica());
            }
            // A planned switch, which loses no commit. The old primary keeps its connections, so
            // clients must leave it by themselves.
            Operation::FailOver => {
                self.await_replica();
                primary.query("SET GLOBAL read_only = 1");
                self.await_replica();
                replica.query("STOP REPLICA; SET GLOBAL read_only = 0");
                self.pair.move_address();
            }
            Operation::CutLinks => unreachable!("it is not among the operations"),
        }
        match operation {
            Operation::RollingRestart | Operation::FailOver if self.locks_rows() => Fate::MayBeLost,
            _ => Fate::Kept,
        }
    }

    fn probe(&self) -> Probe {
        Probe::MySql(url_at(self.pair.port()))
    }

    /// Row mode keeps a quarter of its connections for nested calls. Each loop needs one more, and
    /// the calls that arrive share the last.
    fn most_locks(&self) -> usize {
        if self.locks_rows() {
            ROW_CONNECTIONS * 3 / 4 - LOOPS - 1
        } else {
            usize::MAX
        }
    }

    fn most_connections(&self, _: usize) -> u64 {
        let for_rows = if self.locks_rows() {
            ROW_CONNECTIONS
        } else {
            0
        };
        8 + for_rows as u64
    }
}
