//! Real servers, on loopback: SeaweedFS for S3, nginx, and an OCI registry. Dropping one kills it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::process::{PATIENCE, Process};
use super::{Run, Terminal, World, tool};

/// One that the system will not hand out meanwhile. SeaweedFS also takes the one 10000 above.
fn free_port() -> u32 {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let next = |_| 12000 + (std::process::id() * 50 + TRIED.fetch_add(1, Ordering::Relaxed)) % 8000;
    let is_free = |port: u32| TcpListener::bind(format!("127.0.0.1:{port}")).is_ok();
    (0..100).map(next).find(|&port| is_free(port) && is_free(port + 10000)).unwrap()
}

fn wait_for_port(process: &mut Process, port: u32) {
    process.until("it to listen", |_| TcpStream::connect(format!("127.0.0.1:{port}")).ok());
}

pub(crate) struct S3 {
    port: u32,
    filer_port: u32,
    _process: Process,
    _machine: Terminal,
}

impl S3 {
    /// The instance that running tests share. Each keeps to its own prefix of the bucket `kpm`.
    pub(crate) fn shared() -> Option<Arc<Self>> {
        static RUNNING: Mutex<Weak<S3>> = Mutex::new(Weak::new());
        let weed = tool("WEED")?;
        let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
        let s3 = running.upgrade().unwrap_or_else(|| Arc::new(Self::start(&weed)));
        *running = Arc::downgrade(&s3);
        Some(s3)
    }

    fn start(weed: &Path) -> Self {
        let machine = World::empty();
        let identities = serde_json::json!({ "identities": [{
            "name": "test",
            "credentials": [{ "accessKey": "test", "secretKey": "testsecret" }],
            "actions": ["Admin", "Read", "Write", "List"],
        }]});
        machine.write("s3.json", identities.to_string());
        let [master, volume, filer_port, port] = [(); 4].map(|()| free_port());
        let arguments = format!(
            "server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
             -master.port={master} -volume.port={volume} -filer.port={filer_port} \
             -master.volumeSizeLimitMB=64 -volume.max=32 -volume.minFreeSpace=0 \
             -s3 -s3.port={port} -s3.port.iceberg=0 -s3.config=s3.json"
        );
        let mut process = Process::start(machine.command(weed).args(arguments.split_whitespace()));
        wait_for_port(&mut process, port);
        let s3 = Self { port, filer_port, _process: process, _machine: machine };
        assert_eq!(s3.ask_filer("POST", ""), "201");
        s3
    }

    /// The same terminal, with the endpoint and keys.
    pub(crate) fn grant(&self, terminal: &Terminal) -> Terminal {
        terminal
            .env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", self.port))
            .env("AWS_ACCESS_KEY_ID", "test")
            .env("AWS_SECRET_ACCESS_KEY", "testsecret")
    }

    /// Whether the bucket holds this file, by SeaweedFS's own account.
    pub(crate) fn has(&self, path: &str) -> bool {
        self.ask_filer("HEAD", path) == "200"
    }

    fn ask_filer(&self, method: &str, path: &str) -> String {
        let mut stream = TcpStream::connect(format!("127.0.0.1:{}", self.filer_port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(stream, "{method} /buckets/kpm/{path} HTTP/1.0\r\ncontent-length: 0\r\n\r\n")
            .unwrap();
        let mut opening = *b"HTTP/1.0 000";
        stream.read_exact(&mut opening).unwrap();
        String::from_utf8_lossy(&opening[9..]).into_owned()
    }
}

/// Serves a folder under `/kernels`, by HTTP and by HTTPS with a certificate from a private CA.
pub(crate) struct Nginx {
    pub(crate) http: String,
    pub(crate) https: String,
    _process: Process,
    /// Its folder holds the CA's certificate, `ca.pem`.
    pub(crate) machine: Terminal,
}

impl Nginx {
    pub(crate) fn serving(folder: &Path) -> Option<Self> {
        let (nginx, openssl, machine) = (tool("NGINX")?, tool("OPENSSL")?, World::empty());
        for certificate in [
            "-subj /CN=ca -keyout ca.key -out ca.pem",
            "-subj /CN=site -keyout site.key -out site.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        ] {
            let line = format!("req -x509 -nodes -newkey ed25519 {certificate}");
            Run::of(machine.command(&openssl).args(line.split_whitespace())).succeeds();
        }
        let (plain, secure, folder) = (free_port(), free_port(), folder.display());
        let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let scratch = scratch.map(|kind| format!("{kind}_temp_path {kind};")).concat();
        let configuration = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
            http {{ access_log off; {scratch} server {{
                listen 127.0.0.1:{plain}; listen 127.0.0.1:{secure} ssl;
                ssl_certificate site.pem; ssl_certificate_key site.key;
                location /kernels/ {{ alias {folder}/; }}
                location /downgrade/ {{ return 302 http://127.0.0.1:{plain}/kernels/head; }}
            }} }}"
        );
        machine.write("nginx.conf", configuration);
        let mut command = machine.command(nginx);
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(machine.path(""));
        let mut process = Process::start(&mut command);
        wait_for_port(&mut process, secure);
        let http = format!("http://127.0.0.1:{plain}/kernels");
        let https = format!("https://127.0.0.1:{secure}/kernels");
        Some(Self { http, https, _process: process, machine })
    }
}

pub(crate) struct OciRegistry {
    pub(crate) host: String,
    _process: Process,
    machine: Terminal,
}

impl OciRegistry {
    /// The login, if it needs one, is `test` with `test-password`.
    pub(crate) fn start(needs_login: bool) -> Option<Self> {
        Self::with(needs_login, "data".as_ref())
    }

    /// With no login, and its files in this folder.
    #[cfg(target_os = "linux")]
    pub(crate) fn start_in(folder: &Path) -> Option<Self> {
        Self::with(false, folder)
    }

    fn with(needs_login: bool, folder: &Path) -> Option<Self> {
        let (program, machine, port) = (tool("OCI_REGISTRY")?, World::empty(), free_port());
        machine.write("users", "test:$2b$04$JjQCUgVXpSWZJtPER8BzLuyvf9sUsGqBkBTYM67tfVrsImp8fz9Q.");
        let login = if needs_login { "auth: {htpasswd: {realm: test, path: users}}" } else { "" };
        let host = format!("127.0.0.1:{port}");
        let storage =
            format!("{{filesystem: {{rootdirectory: {folder:?}}}, delete: {{enabled: true}}}}");
        machine.write(
            "config.yml",
            format!("version: 0.1\nhttp: {{addr: '{host}'}}\nstorage: {storage}\n{login}"),
        );
        let mut process = Process::start(machine.command(program).args(["serve", "config.yml"]));
        wait_for_port(&mut process, port);
        Some(Self { host, _process: process, machine })
    }

    pub(crate) fn change_a_byte_of(&self, hex: &str) {
        let path = format!("data/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]);
        let mut bytes = self.machine.bytes(&path);
        bytes[20] ^= 1;
        self.machine.write(path, bytes);
    }
}
