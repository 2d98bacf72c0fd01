//! Passwords that rotate, and MySQL's authentication plugins.

use std::fs;
use std::sync::Arc;

use lock_runtime::{Credentials, LockClient};
use lock_tests::deployment::encode;
use lock_tests::refused_login::assert_is_an_outage;
use lock_tests::server::MySql;
use lock_tests::wait::{PATIENCE, eventually};
use lock_tests::{Certificates, Folder, Form};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use crate::database::{Database, MYSQL, PASSWORD, assert_busy, assert_refused, connect, cycle};
use crate::logs;

on! { [mysql, postgres]:
    a_holder_outlives_a_new_password_in_a_file,
    a_holder_outlives_a_new_password_from_a_callback,
    a_holder_renews_on_an_open_connection_while_logins_fail,
    a_password_that_goes_over_the_network_without_verified_tls_is_reported,
}
on! { [mysql, mysql_row, postgres]: a_refused_login_is_an_outage }

pub async fn notifications_arrive(client: &LockClient) -> bool {
    let findings = client.diagnose().await.unwrap();
    !findings
        .iter()
        .any(|finding| finding.contains("notifications"))
}

/// Makes the tables and a user for them, and gives a folder with the user's `password`.
async fn prepare(db: &Database) -> Folder {
    db.client().await;
    db.create_user();
    let name = &db.name;
    db.query(&db.pick(
        format!("GRANT ALL ON {name}.* TO {name}"),
        format!("GRANT ALL ON ALL TABLES IN SCHEMA public TO {name}"),
    ));
    let folder = Folder::create();
    folder.write("password", PASSWORD);
    folder
}

fn set_password(db: &Database, password: &str) {
    let with = db.pick("IDENTIFIED BY", "PASSWORD");
    db.query(&format!("ALTER USER {} {with} '{password}'", db.name));
}

async fn connect_with_file(db: &Database, port: u16, folder: &Folder) -> LockClient {
    let url = db.url_with(&db.name, port, &db.name);
    connect(&format!(
        "{url}&password_file={}",
        encode(&folder.entry("password"))
    ))
    .await
}

async fn rotate_under(client: LockClient, db: &Database, folder: &Folder, drop_all: impl Fn()) {
    let guard = client.lock("k").await.unwrap();
    guard.refresh().await.unwrap();
    set_password(db, "second");
    folder.write("password", "second\n");
    drop_all();

    guard.refresh().await.unwrap();
    assert_busy(&db.client().await, "k").await;
    cycle(&client, "other").await;
    eventually("notifications", async || {
        notifications_arrive(&client).await
    })
    .await;
    guard.release().await.unwrap();
}

async fn a_holder_outlives_a_new_password_in_a_file(db: Database) {
    let (folder, proxy) = (prepare(&db).await, db.proxy());
    let client = connect_with_file(&db, proxy.port(), &folder).await;
    rotate_under(client, &db, &folder, || proxy.reset()).await;
}

async fn a_holder_outlives_a_new_password_from_a_callback(db: Database) {
    let (folder, proxy) = (prepare(&db).await, db.proxy());
    let (user, path) = (db.name.clone(), folder.entry("password"));
    let credentials = move || {
        let password = fs::read_to_string(&path);
        std::future::ready(password.map(|password| Credentials::new(&user, password.trim())))
    };
    let builder = LockClient::builder(db.url_with("nobody:wrong", proxy.port(), &db.name));
    let client = builder.credentials(credentials).timeout(PATIENCE).connect();
    rotate_under(client.await.unwrap(), &db, &folder, || proxy.reset()).await;
}

async fn a_holder_renews_on_an_open_connection_while_logins_fail(db: Database) {
    let folder = prepare(&db).await;
    let client = connect_with_file(&db, db.port(), &folder).await;
    let guard = client.lock("k").await.unwrap();
    set_password(&db, "second");
    guard.refresh().await.unwrap();
    fs::remove_file(folder.entry("password")).unwrap();
    guard.refresh().await.unwrap();
    guard.release().await.unwrap();
}

async fn a_refused_login_is_an_outage(db: Database) {
    logs::start_recording();
    let (folder, proxy) = (prepare(&db).await, db.proxy());
    let client = connect_with_file(&db, proxy.port(), &folder).await;
    let (path, server) = (folder.entry("password"), format!(":{}", proxy.port()));
    for (next, text, cause) in [
        ("second", Some(PASSWORD), "check the user and the password"),
        ("third", None, "can't read the file"),
        ("fourth", Some(""), "is empty"),
    ] {
        let refuse = async {
            set_password(&db, next);
            match text {
                Some(text) => fs::write(&path, text).unwrap(),
                None => fs::remove_file(&path).unwrap(),
            }
            proxy.reset();
        };
        let mend = async {
            if text == Some(PASSWORD) {
                logs::await_warning(&["lock store unavailable", &server, cause]).await;
            }
            fs::write(&path, next).unwrap();
        };
        assert_is_an_outage(&client, cause, refuse, mend).await;
    }
}

/// `0.0.0.0` leads to the test's own server, and is no loopback address.
async fn a_password_that_goes_over_the_network_without_verified_tls_is_reported(db: Database) {
    let _folder = prepare(&db).await;
    let (local, disable) = (db.user_url(db.port()), db.pick("DISABLED", "disable"));
    let afar = |url: &str| url.replace("127.0.0.1", "0.0.0.0");
    for (url, is_reported) in [
        (afar(&local), true),
        (format!("{}&sslmode={disable}", afar(&local)), true),
        (local, false),
        (afar(&db.url()), false),
    ] {
        let findings = connect(&url).await.diagnose().await.unwrap().concat();
        let is_named = findings.contains("without verified TLS");
        assert_eq!(is_named, is_reported, "{url}: {findings}");
    }
}

#[tokio::test]
async fn an_ed25519_user_is_told_the_cause() {
    let server = MySql::start(&[]);
    // MySQL has no such plugin.
    if server.is_mariadb() {
        server.query(&format!(
            "INSTALL SONAME 'auth_ed25519';
             CREATE USER app IDENTIFIED VIA ed25519 USING PASSWORD('{PASSWORD}')"
        ));
        let url = server.url().replace("root", &format!("app:{PASSWORD}"));
        assert_refused(&url, &["ed25519", "mysql_native_password"]).await;
    }
}

/// Stands before the shared server as a cloud's login by token does: it asks for the password
/// itself. With the right one in clear text, it logs in as `root`.
#[derive(Clone)]
struct TokenGate {
    tls: Option<TlsAcceptor>,
    /// The plugin that its greeting names.
    plugin: &'static str,
    /// What it sends if the client's first packet lacks the password.
    question: &'static [u8],
    /// Each packet that had the password or answered the question.
    tokens: Arc<parking_lot::Mutex<Vec<Vec<u8>>>>,
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

async fn read_packet(stream: &mut impl Stream) -> std::io::Result<Vec<u8>> {
    let mut body = vec![0; (stream.read_u32_le().await? & 0xff_ffff) as usize];
    stream.read_exact(&mut body).await.map(|_| body)
}

async fn write_packet(stream: &mut impl Stream, number: u8, body: &[u8]) -> std::io::Result<()> {
    let header = (body.len() as u32 | u32::from(number) << 24).to_le_bytes();
    stream.write_all(&[&header, body].concat()).await?;
    stream.flush().await
}

impl TokenGate {
    /// The bit for TLS in the second byte of the capabilities.
    const SSL: u8 = 0x08;

    fn new(certificates: Option<&Certificates>) -> Self {
        let acceptor = |files: &Certificates| {
            let chain = vec![CertificateDer::from_pem_file(&files.server_cert).unwrap()];
            let key = PrivateKeyDer::from_pem_file(&files.server_key).unwrap();
            #[allow(deprecated, reason = "ring is what the clients are built with")]
            let provider = Arc::new(crypto::ring::default_provider());
            let config = ServerConfig::builder_with_provider(provider);
            let config = config.with_safe_default_protocol_versions().unwrap();
            let config = config.with_no_client_auth().with_single_cert(chain, key);
            TlsAcceptor::from(Arc::new(config.unwrap()))
        };
        let tls = certificates.map(acceptor);
        Self {
            tls,
            plugin: "mysql_native_password",
            question: b"\xfemysql_clear_password\0",
            tokens: Arc::default(),
        }
    }

    /// It has a record of its own.
    fn greeting_with(&self, plugin: &'static str) -> Self {
        Self {
            plugin,
            tokens: Arc::default(),
            ..self.clone()
        }
    }

    async fn listen(&self) -> u16 {
        let (listener, gate) = (
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
            self.clone(),
        );
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(gate.clone().serve(Box::new(client)));
            }
        });
        port
    }

    fn listen_at(&self, path: &str) {
        let (listener, gate) = (UnixListener::bind(path).unwrap(), self.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(gate.clone().serve(Box::new(client)));
            }
        });
    }

    async fn serve(self, mut client: Box<dyn Stream>) -> std::io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", MYSQL.port())).await?;
        let mut greeting = read_packet(&mut server).await?;
        let flags = greeting.iter().position(|byte| *byte == 0).unwrap() + 15;
        greeting[flags] &= !Self::SSL;
        greeting[flags] |= self.tls.as_ref().map_or(0, |_| Self::SSL);
        // The plugin's name comes last, between two NULs.
        greeting.pop();
        greeting.truncate(greeting.iter().rposition(|byte| *byte == 0).unwrap() + 1);
        greeting.extend([self.plugin.as_bytes(), b"\0"].concat());
        write_packet(&mut client, 0, &greeting).await?;
        let (mut login, mut number) = (read_packet(&mut client).await?, 2);
        if login[1] & Self::SSL != 0 {
            client = Box::new(self.tls.unwrap().accept(client).await?);
            (login, number) = (read_packet(&mut client).await?, 3);
        }
        // The password, scrambled or not, follows the 32 bytes of the header and `root\0`.
        let end = 38 + usize::from(login[37]);
        let mut token: Vec<_> = login.splice(37..end, [0]).skip(1).collect();
        let right = [PASSWORD.as_bytes(), b"\0"].concat();
        if token != right {
            write_packet(&mut client, number, self.question).await?;
            (token, number) = (read_packet(&mut client).await?, number + 2);
        }
        self.tokens.lock().push(token.clone());
        if token != right {
            return write_packet(&mut client, number, b"\xff\x15\x04#28000Access denied").await;
        }

        // The name of the plugin follows that of the database.
        let database = login[38..].iter().position(|byte| *byte == 0).unwrap();
        login.splice(39 + database.., *b"mysql_native_password\0");
        login[1] &= !Self::SSL;
        write_packet(&mut server, 1, &login).await?;
        let mut reply = read_packet(&mut server).await?;
        // MySQL switches to its own plugin, for which no password is an empty answer too.
        if reply[0] == 0xfe {
            write_packet(&mut server, 3, &[]).await?;
            reply = read_packet(&mut server).await?;
        }
        write_packet(&mut client, number, &reply).await?;
        copy_bidirectional(&mut client, &mut server).await.map(drop)
    }
}

fn token_url(db: &Database, port: u16, rest: &str) -> String {
    db.url_with(&format!("root:{PASSWORD}"), port, &db.name) + rest
}

/// The gates ask in their greeting, or later.
const GREETINGS: [&str; 2] = ["mysql_native_password", "mysql_clear_password"];

#[tokio::test]
async fn a_token_is_sent_in_clear_text_only_over_tls_or_a_socket() {
    let (db, certificates) = (Database::create(Form::MySql), Certificates::generate());
    let url = |port, rest: &str| token_url(&db, port, rest);
    for plugin in GREETINGS {
        let secure = TokenGate::new(Some(&certificates)).greeting_with(plugin);
        let bare = TokenGate::new(None).greeting_with(plugin);
        let (secure_port, bare_port) = (secure.listen().await, bare.listen().await);
        for url in [
            url(bare_port, ""),
            url(bare_port, "&enable-cleartext-plugin=true"),
            url(secure_port, "&tls=false"),
        ] {
            assert_refused(&url, &["clear text", "TLS"]).await;
        }
        assert_eq!(secure.tokens.lock().len() + bare.tokens.lock().len(), 0);

        let folder = Folder::create();
        bare.listen_at(&folder.entry("socket"));
        let ca = encode(&certificates.ca.to_string_lossy());
        for url in [
            url(secure_port, &format!("&tls_ca={ca}")),
            url(secure_port, &format!("&ssl-ca={ca}")),
            url(secure_port, "&ssl-mode=REQUIRED"),
            url(secure_port, ""),
            url(bare_port, &format!("&socket={}", folder.entry("socket"))),
        ] {
            cycle(&connect(&url).await, "k").await;
        }
    }
}

#[tokio::test]
async fn no_token_is_sent_with_the_cleartext_plugin_turned_off() {
    let (db, certificates) = (Database::create(Form::MySql), Certificates::generate());
    for plugin in GREETINGS {
        let gate = TokenGate::new(Some(&certificates)).greeting_with(plugin);
        let (port, folder) = (gate.listen().await, Folder::create());
        gate.listen_at(&folder.entry("socket"));
        let socket = format!("&socket={}", folder.entry("socket"));
        for rest in ["", "&ssl-mode=REQUIRED", &socket] {
            let url = token_url(&db, port, rest) + "&enable_cleartext_plugin=false";
            assert_refused(&url, &["`enable-cleartext-plugin`"]).await;
        }
        assert_eq!(gate.tokens.lock().len(), 0);
    }
}

#[tokio::test]
async fn the_servers_public_key_is_not_asked_for_if_that_is_turned_off() {
    const OFF: &str = "&get-server-public-key=false";
    let (db, certificates) = (Database::create(Form::MySql), Certificates::generate());
    let switch = b"\xfesha256_password\0twenty bytes of salt\0";
    for (plugin, question, request_for_key) in [
        ("caching_sha2_password", &b"\x01\x04"[..], Some([2])),
        ("mysql_native_password", switch, Some([1])),
        ("sha256_password", switch, None),
    ] {
        let mut gate = TokenGate::new(Some(&certificates)).greeting_with(plugin);
        gate.question = question;
        let port = gate.listen().await;
        let plain = token_url(&db, port, "&tls=false");
        if let Some(request) = request_for_key {
            assert_refused(&format!("{plain}{OFF}"), &["`get-server-public-key`"]).await;
            assert_eq!(gate.tokens.lock().len(), 0);
            assert_refused(&plain, &["Access denied"]).await;
            assert_eq!(gate.tokens.lock()[0], request);
        }
        cycle(&connect(&token_url(&db, port, OFF)).await, "k").await;
    }
}
