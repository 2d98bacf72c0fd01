//! What is particular to MySQL, MariaDB and PostgreSQL.

/// Runs each `async fn(Database)` as one test for each of the given forms.
macro_rules! on {
    ($forms:tt: $($test:ident),+ $(,)?) => {
        $(on!(@one $forms $test);)+
    };
    (@one [$($module:ident),+] $test:ident) => {
        mod $test {
            $(
                #[tokio::test]
                async fn $module() {
                    let form = stringify!($module).parse().unwrap();
                    super::$test(crate::database::Database::create(form)).await;
                }
            )+
        }
    };
}

mod admission;
mod connections;
mod damage;
mod database;
mod deployments;
mod diagnose;
mod durability;
mod faults;
mod fleets;
mod format;
mod front;
mod holders;
mod lists;
mod locked_rows;
mod logins;
mod logs;
mod prepared;
mod primary;
mod replicas;
mod row_mode;
mod schemas;
mod semi_sync;
mod setup;
mod standby;
mod tap;
mod tls;
mod tokens;
mod urls;
mod vanished_tables;
mod waiters;
mod wake_ups;
