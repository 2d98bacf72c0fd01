//! Where the servers' programs are, and who runs them.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use nix::unistd::{User, geteuid};

use crate::Folder;

/// Folders that a user's `PATH` often lacks. A `*` stands for any name, the last in order first.
const PLACES: &[&str] = &[
    "/usr/sbin",
    "/usr/local/sbin",
    "/usr/lib/postgresql/*/bin",
    "/opt/homebrew/opt/*/bin",
    "/usr/local/opt/*/bin",
    "/home/linuxbrew/.linuxbrew/opt/*/bin",
];

/// What to install to get a server.
pub(super) struct Package {
    pub apt: &'static str,
    pub brew: &'static str,
}

impl Package {
    /// The first of these programs that is installed.
    pub(super) fn program(&self, names: &[&str]) -> PathBuf {
        let path = env::var_os("PATH").unwrap_or_default();
        let places = PLACES.iter().flat_map(|place| expand(place));
        let folders: Vec<_> = env::split_paths(&path).chain(places).collect();
        let mut paths = names
            .iter()
            .flat_map(|name| folders.iter().map(move |f| f.join(name)));
        paths
            .find(|path| path.is_file())
            .unwrap_or_else(|| self.missing(names[0]))
    }

    /// The program that the environment variable names, if it is set.
    pub(super) fn chosen_program(&self, variable: &str, names: &[&str]) -> PathBuf {
        match env::var(variable) {
            Ok(path) if path.contains('/') => {
                let found = std::path::absolute(&path)
                    .ok()
                    .filter(|path| path.is_file());
                found.unwrap_or_else(|| panic!("{variable} names {path}, which is not a file"))
            }
            Ok(name) if !name.is_empty() => self.program(&[&name]),
            _ => self.program(names),
        }
    }

    pub(super) fn missing(&self, what: &str) -> ! {
        let Self { apt, brew } = self;
        panic!(
            "{what} is not installed: run `tests/run`, `sudo apt-get install {apt}` or \
             `brew install {brew}`"
        )
    }
}

fn expand(place: &str) -> Vec<PathBuf> {
    let Some((parent, rest)) = place.split_once("/*/") else {
        return vec![place.into()];
    };
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let mut found: Vec<_> = entries.map(|entry| entry.path().join(rest)).collect();
    found.sort_by(|a, b| b.cmp(a));
    found
}

/// A command for a program that refuses to run as root. Root hands it, and the folder, to `nobody`.
pub(super) fn unprivileged(program: &Path, folder: &Folder) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder.path());
    if geteuid().is_root() {
        let user = User::from_name("nobody")
            .ok()
            .flatten()
            .expect("the user `nobody` exists");
        let (uid, gid) = (user.uid.as_raw(), user.gid.as_raw());
        chown(folder.path(), Some(uid), Some(gid)).expect("hand over a temporary folder");
        command.uid(uid).gid(gid);
    }
    command
}

/// A command that runs `program` on a false clock, such as `+3m` in the notation of `faketime`.
///
/// `faketime` names a semaphore and some shared memory after its process id, and refuses to start
/// if they exist. One that was killed leaves them behind, and ids are used again. So a shell
/// removes what bears its own id, and then becomes `faketime`.
pub fn faketime(clock: &str, program: &str) -> Command {
    const PACKAGE: Package = Package {
        apt: "faketime",
        brew: "libfaketime",
    };
    let script = r#"rm -f /dev/shm/sem.faketime_sem_$$ /dev/shm/faketime_shm_$$; exec "$@""#;
    let mut command = Command::new("sh");
    command
        .args(["-c", script, "sh"])
        .arg(PACKAGE.program(&["faketime"]))
        .args(["-f", clock, program]);
    command
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn faketime_starts_although_a_killed_one_had_its_process_id() {
        let command = faketime("@2001-02-03 04:05:06", "date");
        let script = r#"touch /dev/shm/sem.faketime_sem_$$ /dev/shm/faketime_shm_$$; exec "$@""#;
        let output = Command::new("sh")
            .args(["-c", script, "sh"])
            .arg(command.get_program())
            .args(command.get_args())
            .arg("+%F")
            .output()
            .unwrap();
        assert_eq!(output.stdout, b"2001-02-03\n", "{output:?}");
    }
}
