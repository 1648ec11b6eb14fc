//! The client on real networks: certificates, proxies, faults and tokens.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use crate::support::{
    Http, Nginx, Request, Response, Run, Terminal, World, files_under, kpm_program, tool,
};

const INSTALL: &str = "install acme/gemm --profile sm_90@12.4";

fn world() -> World {
    let world = World::unconnected();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world
}

/// A server that answers with `answer(request, the registry's file)`. `/kpm` may start a path.
fn site(
    world: &World,
    answer: impl Fn(&Request, Response) -> Response + Send + Sync + 'static,
) -> Http {
    let root = world.path(World::REGISTRY);
    Http::new(move |request| {
        let path = request.path.rsplit("/kpm").next().unwrap().trim_start_matches('/');
        let file = fs_err::read(root.join(path));
        let file =
            file.map_or(Response::empty(404), |body| Response { body, ..Response::empty(200) });
        Ok(answer(request, file))
    })
}

fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers.iter().find(|(found, _)| found == name).map(|(_, value)| &**value)
}

fn with_header(response: Response, name: &str, value: impl ToString) -> Response {
    Response { headers: vec![(name.into(), value.to_string())], ..response }
}

fn add(terminal: &Terminal, url: &str) -> Run {
    terminal.kpm(&format!("registry add main {url}"))
}

fn login(terminal: &Terminal, url: &str, input: &str) -> Run {
    terminal.write("token.txt", input);
    let script = format!("\"$0\" login {url} <token.txt");
    Run::of(terminal.command("sh").arg("-c").arg(script).arg(kpm_program()))
}

#[test]
fn a_folder_behind_nginx_is_a_registry_with_or_without_certificates() {
    let world = world();
    world.kpm(&format!("mirror {} www", World::REGISTRY)).succeeds();
    let Some(nginx) = Nginx::serving(&world.path("www")) else { return };
    let ca = nginx.machine.path("ca.pem");
    add(&world, &nginx.https).exits(1).says("KPM_CA_FILE");

    let bare = world.other_machine("bare");
    bare.write("none/none.pem", "");
    let bare = bare.env("SSL_CERT_FILE", "none/none.pem").env("SSL_CERT_DIR", "none");
    add(&bare, &nginx.https).exits(1).says("CA certificates");
    add(&bare.env("KPM_CA_FILE", "none/none.pem"), &nginx.https).exits(1).says("no certificate");
    add(&bare, &nginx.http).succeeds();
    bare.kpm(INSTALL).succeeds();
    add(&bare.env("SSL_CERT_FILE", &ca), &nginx.https).succeeds();

    let windows = format!("\u{feff}{}", nginx.machine.read("ca.pem").replace('\n', "\r\n"));
    world.write("ca.pem", windows);
    let trusting = world.env("KPM_CA_FILE", "ca.pem");
    add(&trusting, &nginx.https.replace("kernels", "downgrade")).exits(1).says("not HTTPS");
    add(&trusting, &nginx.https).succeeds();
    trusting.kpm(INSTALL).succeeds();
}

#[test]
fn proxy_variables_are_obeyed() {
    let world = world();
    let (origin, proxy) = (site(&world, |_, file| file), site(&world, |_, file| file));
    let (url, user) = (format!("{}/kpm", origin.url()), world.env("HTTP_PROXY", proxy.url()));
    add(&user, &url).succeeds();
    assert_eq!(proxy.take_requests()[0], format!("{url}/head"));
    assert!(origin.take_requests().is_empty());
    add(&user.env("NO_PROXY", "127.0.0.1"), &url).succeeds();
    let host = origin.url().replace("http://", "");
    add(&user.env("no_proxy", format!("a.test, {host}")), &url).succeeds();
    assert!(proxy.take_requests().is_empty());
    add(&user.env("NO_PROXY", "127.0.0.1:1"), &url).succeeds();
    assert!(!proxy.take_requests().is_empty());

    let strict = Http::new(|_| Ok(Response::empty(407)));
    let with_password = strict.url().replace("//", "//me:made-up-secret@");
    let refused = add(&world.env("http_proxy", &with_password), &url).exits(1).says("407");
    refused.says("from $http_proxy").never_mentions("made-up-secret");
    drop(strict);
    add(&world.env("ALL_PROXY", with_password), &url).exits(1).says("from $ALL_PROXY");
    add(&world.env("ALL_PROXY", "gopher://127.0.0.1:1"), &url).exits(1).says("$ALL_PROXY is not");
}

#[test]
fn a_socks_proxy_resolves_the_name() {
    let world = world();
    let origin = site(&world, |_, file| file);
    let (address, listener) =
        (origin.url().replace("http://", ""), TcpListener::bind("127.0.0.1:0").unwrap());
    let proxy = format!("socks5h://{}", listener.local_addr().unwrap());
    let relay = move |mut client: TcpStream| -> io::Result<_> {
        let mut request = [0; 300];
        client.read_exact(&mut request[..3])?;
        client.write_all(&[5, 0])?;
        let length = client.read(&mut request)?;
        assert_eq!(&request[5..length - 2], b"kernels.test");
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        let mut server = TcpStream::connect(&address)?;
        let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
        std::thread::spawn(move || io::copy(&mut from, &mut to));
        io::copy(&mut server, &mut client)
    };
    // One connection is for the head, and one for the root.
    std::thread::spawn(move || listener.incoming().take(2).try_for_each(|it| relay(it?).map(drop)));
    add(&world.env("ALL_PROXY", proxy), "http://kernels.test/kpm").succeeds();
}

#[test]
fn a_self_signed_certificate_is_trusted_only_if_it_is_named_and_for_this_host() {
    let (world, Some(openssl)) = (world(), tool("OPENSSL")) else { return };
    for (name, host) in [("own", "IP:127.0.0.1"), ("other", "DNS:a.test")] {
        let line = format!(
            "req -x509 -nodes -newkey ed25519 -subj /CN=site -keyout {name}.key -out {name}.pem \
             -addext subjectAltName={host}"
        );
        Run::of(world.command(&openssl).args(line.split_whitespace())).succeeds();
    }
    let serve = |name| {
        world.serve(&format!(
            "{} --public --tls-cert {name}.pem --tls-key {name}.key",
            World::REGISTRY
        ))
    };
    let (own, other, stranger) =
        (serve("own"), serve("other"), world.env("KPM_CA_FILE", "other.pem"));
    add(&stranger, &own.url).exits(1).says("self-signed");
    add(&stranger, &other.url).exits(1).says("not valid for name");
    add(&world.env("KPM_CA_FILE", "own.pem"), &own.url).succeeds();
}

#[test]
fn netrc_logs_in_to_the_host_that_it_names() {
    let world = world();
    let site = site(&world, |request, file| match request.header("authorization") {
        "Basic bWU6c2VjcmV0" => file,
        _ => Response::empty(401),
    });
    let user = world.env("NETRC", "netrc");
    user.write("netrc", "default login me password secret");
    add(&user, &site.url()).exits(5);
    user.write("netrc", "machine 127.0.0.1 login me secret");
    add(&user, &site.url()).exits(1).says("cannot be parsed").never_mentions("secret");
    user.write("netrc", "\u{feff}machine 127.0.0.1\r\n\tlogin me\r\n\tpassword secret\r\n");
    add(&user, &site.url()).succeeds();
    user.kpm(INSTALL).succeeds();
}

#[test]
fn a_site_that_hides_underscores_is_told_not_to() {
    let world = world();
    assert!(world.has(format!("{}/.nojekyll", World::REGISTRY)));
    let pages = site(
        &world,
        |request, file| if request.path.contains("/_") { Response::empty(404) } else { file },
    );
    add(&world, &pages.url()).succeeds();
    world.kpm(INSTALL).fails().says(".nojekyll");
}

#[test]
fn passing_faults_are_retried() {
    for status in [429, 500, 503] {
        let (world, seen) = (world(), Mutex::new(BTreeSet::new()));
        let site = site(&world, move |request, file| {
            match seen.lock().unwrap().insert(request.path.clone()) {
                true => with_header(Response::empty(status), "retry-after", 0),
                false => file,
            }
        });
        add(&world, &site.url()).succeeds();
        world.kpm(INSTALL).succeeds();
    }
}

#[test]
fn a_cut_body_is_resumed_or_else_fetched_again() {
    for obeys_range in [true, false] {
        let (world, ranges) = (world(), Arc::new(Mutex::new(0)));
        let counter = ranges.clone();
        let site = site(&world, move |request, mut file| {
            let size = file.body.len();
            let Some(range) = header(request, "range") else {
                if request.path.contains("/blobs/") {
                    file.body.truncate(size / 2);
                }
                return with_header(file, "x-promised-length", size);
            };
            *counter.lock().unwrap() += 1;
            assert_eq!(range, format!("bytes={}-", size / 2));
            if !obeys_range {
                return file;
            }
            let rest = Response { body: file.body.split_off(size / 2), ..Response::empty(206) };
            with_header(rest, "content-range", format!("bytes {}-{}/{size}", size / 2, size - 1))
        });
        add(&world, &site.url()).succeeds();
        world.kpm(INSTALL).succeeds();
        assert!(*ranges.lock().unwrap() > 0);
    }
}

#[test]
fn a_server_may_compress_cache_or_send_less_unless_it_is_told_not_to() {
    let world = world();
    let server = site(&world, |request, file| {
        if header(request, "accept-encoding") != Some("identity") {
            return with_header(Response::empty(200), "content-encoding", "gzip");
        }
        if !request.path.contains("/blobs/") {
            let is_stale = request.path == "/head" && header(request, "cache-control").is_none();
            return if is_stale { Response::empty(404) } else { file };
        }
        let size = file.body.len();
        let start = header(request, "range").map_or("0", |it| &it["bytes=".len()..it.len() - 1]);
        let start: usize = start.parse().unwrap();
        let end = if start == 0 { size / 2 } else { size };
        let part = Response { body: file.body[start..end].into(), ..Response::empty(206) };
        with_header(part, "content-range", format!("bytes {start}-{}/{size}", end - 1))
    });
    add(&world, &server.url()).succeeds();
    world.kpm(INSTALL).succeeds();
}

#[test]
fn a_login_page_and_a_silent_server_are_named() {
    let world = World::unconnected();
    let page =
        site(&world, |_, _| Response { body: b"\n<!doctype html>".into(), ..Response::empty(200) });
    add(&world, &page.url()).exits(1).says("login page");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    add(&world.env("KPM_HTTP_TIMEOUT", "1"), &url).exits(1).says("sent nothing for 1 s");
}

#[test]
fn a_login_is_checked_kept_private_and_forgotten() {
    let world = world();
    let site = site(&world, |request, file| match header(request, "authorization") {
        Some("Bearer s3cret") => file,
        Some("Bearer narrow") => Response::empty(403),
        _ => Response::empty(401),
    });
    let (url, logins) = (site.url(), world.kpm_home().join("logins"));
    add(&world, &url).exits(5).says(&format!("kpm login {url}"));
    login(&world, &url, "mistyped\n").exits(5).says("expired").never_mentions("mistyped");
    world.kpm(&format!("login {url} s3cret")).exits(2).never_mentions("s3cret");
    assert!(files_under(&logins).is_empty());

    login(&world, &format!("{url}/"), "\u{feff}s3cret\r\n").succeeds().never_mentions("s3cret");
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        assert_eq!(files_under(&logins)[0].metadata().unwrap().mode() & 0o777, 0o600);
    }
    add(&world, &format!("{url}/kpm")).succeeds();
    world.env("KPM_TOKENS", format!("{url}=narrow")).kpm(INSTALL).exits(5).says("does not cover");
    world.kpm(INSTALL).succeeds();
    world.kpm(&format!("logout {url}")).succeeds();
    world.kpm(INSTALL).exits(5);
}

#[test]
fn a_token_follows_a_redirect_only_within_its_url() {
    let world = World::unconnected();
    let elsewhere = site(&world, |request, file| match header(request, "authorization") {
        None => file,
        Some(_) => Response::empty(400),
    });
    let far = elsewhere.url();
    let site = site(&world, move |request, _| {
        let redirect = |to: String| with_header(Response::empty(302), "location", to);
        let (_, folder, rest) = {
            let mut parts = request.path.splitn(3, '/');
            (parts.next(), parts.next().unwrap(), parts.next().unwrap())
        };
        match (folder, rest.strip_prefix("moved/"), header(request, "authorization")) {
            ("own", None, Some(_)) => redirect(format!("/own/moved/{rest}")),
            ("own", Some(rest), Some(_)) => redirect(format!("/own-not/{rest}")),
            ("own-not", _, None) => redirect(format!("{far}/own/kpm/{rest}")),
            _ => Response::empty(400),
        }
    });
    let url = format!("{}/own", site.url());
    add(&world.env("KPM_TOKENS", format!("{url}=s3cret")), &url).succeeds();
    assert_eq!(elsewhere.take_requests()[0], "/own/kpm/head");
}

#[test]
fn a_locked_install_takes_three_round_trips() {
    // The head and the release. The roots, keysets and namespace. The index and the four blobs.
    const ASKED_BY_THE_END_OF_EACH_ROUND: [usize; 3] = [2, 5, 10];
    let world = world();
    world.kpm(&format!("registry add main {}", World::REGISTRY)).succeeds();
    world.kpm(INSTALL).succeeds();

    let (asked, another_came) = (Mutex::new(0), Condvar::new());
    let server = site(&world, move |_, file| {
        let mut count = asked.lock().unwrap();
        *count += 1;
        another_came.notify_all();
        let end = ASKED_BY_THE_END_OF_EACH_ROUND.into_iter().find(|end| *end >= *count).unwrap();
        let patience = Duration::from_secs(20);
        let waited = another_came.wait_timeout_while(count, patience, |count| *count < end);
        if waited.unwrap().1.timed_out() { Response::empty(403) } else { file }
    });
    let ci = world.other_machine("ci");
    ci.write("kpm.toml", world.read("kpm.toml").replace(World::REGISTRY, &server.url()));
    ci.write("kpm.lock", world.read("kpm.lock"));
    ci.kpm("install --locked").succeeds();
    assert_eq!(server.take_requests().len(), 10);
}
