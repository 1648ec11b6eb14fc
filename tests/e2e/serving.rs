//! `kpm serve`: who may ask it for what, and how it runs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

mod expiry;
mod scoped_tokens;

use crate::routes::example_of;
use crate::support::{Kpkg, Run, Server, Terminal, World, tool};

const REGISTRY: &str = World::REGISTRY;
const HEX: &str = "0000000000000000000000000000000000000000000000000000000000000000";

pub(crate) fn token(world: &World, arguments: &str) -> String {
    let created = world.author.kpm(&format!("token create {arguments} --registry {REGISTRY}"));
    created.succeeds().stdout.trim().to_owned()
}

pub(crate) fn holding(terminal: &Terminal, url: &str, token: &str) -> Terminal {
    terminal.env("KPM_TOKENS", format!("{url}={token}"))
}

/// The events that a server has logged under a target.
pub(crate) fn events(server: &Server, target: &str) -> Vec<Value> {
    let log = server.process.stderr();
    let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    events.filter(|event| event["target"] == target).collect()
}

fn gemm(world: &World) -> Kpkg {
    world.package("acme/gemm", "1.0.0").cubin("sm_80").ptx("compute_75").publish()
}

#[test]
fn each_documented_route_exists_and_checks_its_token() {
    let world = World::unconnected();
    gemm(&world);
    let (good, expired) =
        (token(&world, "good --publish acme"), token(&world, "old --expires 1ns"));
    // Whole segments: neither prefix covers `acme/gemm`.
    let stranger = token(&world, "stranger --read acm --publish acme-labs");
    let reader = token(&world, "reader --read acme");
    let forged = format!("kpm_good_{HEX}");
    let server = world.author.serve(REGISTRY);

    let id = world.kpm(&format!("registry show --json --registry {REGISTRY}")).json()["id"].take();
    let document = server.get("/api/v1/openapi.json", "").json();
    let mut operations = 0;
    for (route, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            for package in ["gemm", "absent"] {
                let path = example_of(route, package);
                let method = method.to_uppercase();
                let status = |token: &str| server.ask(&method, &path, token, &[], b"").status;

                let answer = status(&good);
                assert!(operation["responses"][answer.to_string()].is_object(), "{path}: {answer}");
                assert!(![401, 403, 405].contains(&answer), "{path}: {answer}");
                let is_open = operation["security"].as_array().is_some_and(Vec::is_empty);
                for token in ["", &expired, &forged] {
                    assert_eq!(status(token), if is_open { 200 } else { 401 }, "{path}");
                }
                if route.contains("{namespace}") {
                    assert_eq!(status(&stranger), 403, "{path}");
                }
                if method != "GET" {
                    assert_eq!(status(&reader), 403, "{path}");
                    let cookie = format!("kpm_token_{}={good}", &id.as_str().unwrap()[7..19]);
                    assert_eq!(
                        server.ask(&method, &path, "", &[("cookie", &cookie)], b"").status,
                        401
                    );
                }
            }
            let metrics = server.get("/api/v1/metrics", &reader).text();
            let labels = format!("route=\"{route}\",method=\"{}\"", method.to_uppercase());
            assert!(metrics.contains(&labels) && !metrics.contains("acme"), "{route}\n{metrics}");
            operations += 1;
        }
    }
    assert!(operations >= 15);

    server.get(&format!("/{good}?token={good}"), &good);
    let log = server.process.stderr();
    for token in [&good, &expired, &stranger, &reader] {
        assert!(!log.contains(token.rsplit('_').next().unwrap()), "a token was logged");
    }
    assert!(events(&server, "request").iter().any(|event| event["span"]["token"] == "reader"));
}

#[test]
fn tokens_take_effect_at_once_on_every_replica_and_are_stored_as_hashes() {
    let world = World::unconnected();
    let flags = format!("--registry {REGISTRY} --tokens ../../tokens");
    let mirror = world.other_machine("mirror");
    let servers = [&world.author, &mirror]
        .map(|machine| machine.serve(&format!("{REGISTRY} --tokens ../../tokens")));
    let token =
        token(&world, "Studio_1 --read acme/gemm --no-ir --expires 90d --tokens ../../tokens");
    let statuses = || servers.each_ref().map(|server| server.get("/head", &token).status);
    assert_eq!(statuses(), [200, 200]);

    let secret = token.rsplit('_').next().unwrap();
    assert!(!world.read("../../tokens/studio-1.json").contains(secret));
    let kpm = |line: &str| world.author.kpm(&format!("token {line} {flags}"));
    kpm("list").succeeds().prints("studio-1  acme/gemm  -        no").never_mentions(secret);
    kpm("create studio-1").fails().says("already");
    kpm("create other --expires soon").exits(2).says("such as `12h`");
    kpm("delete studio-1").succeeds();
    assert_eq!(statuses(), [401, 401]);
    kpm("delete studio-1").fails().says("no token named");
}

#[test]
fn a_digest_gets_nothing_that_the_token_may_not_read() {
    let world = World::unconnected();
    let ptx = gemm(&world).frame_of("compute_75");
    world.package("acme/shaders", "1.0.0").file("vulkan/saxpy.spv").publish();
    let (no_ir, other) = (token(&world, "a --no-ir"), token(&world, "b --read acme/shaders"));
    let server = world.author.serve(REGISTRY);
    let status = |path: &str, token| server.get(&format!("/packages/{path}/{ptx}"), token).status;
    assert_eq!([status("acme/gemm/ir", &no_ir), status("acme/gemm/blobs", &no_ir)], [403, 404]);
    assert_eq!([status("acme/gemm/ir", &other), status("acme/shaders/ir", &other)], [403, 404]);

    let user = holding(&world, &server.url, &no_ir);
    world.kpm(&format!("registry add main {}", server.url)).exits(5).says("kpm login");
    user.kpm(&format!("registry add main {}", server.url)).succeeds();
    user.kpm("install acme/gemm --profile sm_80@12.9").succeeds();
    // The pin for this GPU is PTX.
    user.kpm("install acme/gemm --profile sm_90@12.9").exits(5).says("`--no-ir`");
    let studio = holding(&world.other_machine("studio"), &server.url, &no_ir);
    studio.kpm(&format!("registry add main {}", server.url)).succeeds();
    studio.kpm("install acme/shaders --profile vulkan@1.3").exits(5).says("Vulkan");
}

#[test]
fn blobs_take_ranges_and_are_cached_privately_unless_the_server_is_public() {
    let world = World::unconnected();
    let hex = gemm(&world).frame_of("sm_80");
    let (path, tag) = (format!("/packages/acme/gemm/blobs/{hex}"), format!("\"{hex}\""));
    let bytes = world.bytes(format!("{REGISTRY}{path}"));
    let token = token(&world, "all");
    for (flag, audience) in [("", "private"), ("--public", "public")] {
        let server = world.author.serve(&format!("{REGISTRY} {flag}"));
        let get = |headers: &[(&str, &str)]| server.ask("GET", &path, &token, headers, b"");
        let whole = get(&[]);
        assert_eq!((&whole.body, whole.header("etag")), (&bytes, &*tag));
        assert_eq!(
            whole.header("cache-control"),
            format!("{audience}, max-age=31536000, immutable")
        );
        let part = get(&[("range", "bytes=5-9")]);
        assert_eq!((part.status, &*part.body), (206, &bytes[5..10]));
        assert_eq!(part.header("content-range"), format!("bytes 5-9/{}", bytes.len()));
        assert_eq!(get(&[("range", "bytes=5-9"), ("if-range", "\"other\"")]).body, bytes);
        assert_eq!(get(&[("range", "bytes=99999999-")]).status, 416);
        assert_eq!(get(&[("if-none-match", &tag)]).status, 304);
        let head = server.ask("HEAD", &path, &token, &[], b"");
        assert_eq!(head.header("content-length"), bytes.len().to_string());
        let head = server.get("/head", &token);
        assert_eq!(head.header("cache-control"), format!("{audience}, no-cache"));
    }
}

/// Puts a blob in the registry that no socket's buffers can hold, and returns its path and bytes.
fn large_blob(world: &World) -> (String, Vec<u8>) {
    let path = format!("/packages/acme/gemm/blobs/{HEX}");
    let bytes: Vec<u8> = (0..6_000_001_u32).flat_map(u32::to_le_bytes).collect();
    world.write(format!("{REGISTRY}{path}"), &bytes);
    (path, bytes)
}

fn connect(server: &Server, requests: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.address()).unwrap();
    stream.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
    stream.write_all(requests.as_bytes()).unwrap();
    stream
}

#[test]
fn large_blobs_and_their_ranges_arrive_whole_and_in_order_until_they_are_deleted() {
    let world = World::unconnected();
    let (path, bytes) = large_blob(&world);
    let server = world.author.serve(&format!("{REGISTRY} --public"));
    let ranges = [0..bytes.len(), 7..3_000_000, 1..9, 1 << 20..2 << 20, 23_000_000..bytes.len()];
    let requests = ranges.each_ref().map(|range| {
        let range = format!("range: bytes={}-{}", range.start, range.end - 1);
        format!("GET {path} HTTP/1.1\r\nhost: kpm\r\n{range}\r\n\r\n")
    });
    // The first download is left unread and then dropped, which must disturb no other.
    connect(&server, &requests[0]).read_exact(&mut [0; 1000]).unwrap();
    let mut answers = BufReader::new(connect(&server, &requests.concat()));
    for range in ranges {
        let head = (&mut answers).lines().map(Result::unwrap).take_while(|it| !it.is_empty());
        assert_eq!(head.collect::<Vec<_>>()[0], "HTTP/1.1 206 Partial Content");
        let mut body = vec![0; range.len()];
        answers.read_exact(&mut body).unwrap();
        assert!(body == bytes[range.clone()], "{range:?}");
    }

    let file = world.path(format!("{REGISTRY}{path}"));
    #[cfg(target_os = "linux")]
    {
        // Its middle must now come from the disk, between parts that are in memory.
        let (file, length) = (std::fs::File::open(&file).unwrap(), (8 << 20).try_into().ok());
        file.sync_all().unwrap();
        rustix::fs::fadvise(&file, 8 << 20, length, rustix::fs::Advice::DontNeed).unwrap();
    }
    assert!(server.get(&path, "").body == bytes);
    fs_err::remove_file(file).unwrap();
    assert_eq!(server.get(&path, "").status, 404);
}

#[test]
fn a_stalled_download_loses_its_place_among_the_connections() {
    let world = World::unconnected();
    let (path, bytes) = large_blob(&world);
    let ask = |path: &str| format!("GET {path} HTTP/1.0\r\n\r\n");
    let is_answered = |server: &Server| {
        // A connection that was turned away may be reset before anything is written.
        let mut stream = TcpStream::connect(server.address()).unwrap();
        stream.write_all(ask("/head").as_bytes()).and_then(|()| stream.read_exact(&mut [0])).is_ok()
    };
    let stall = |timeout: u32| {
        let flags = format!("--public --quiet --max-connections 1 --timeout {timeout}");
        let server = world.author.serve(&format!("{REGISTRY} {flags}"));
        let mut stalled = connect(&server, &ask(&path));
        stalled.read_exact(&mut [0]).unwrap();
        (server, stalled)
    };
    let (patient, _stalled) = stall(300);
    assert!(!is_answered(&patient));
    assert!(events(&patient, "server")[0].to_string().contains("--max-connections"));

    let (server, mut stalled) = stall(1);
    let pause = || std::thread::sleep(std::time::Duration::from_millis(100));
    assert!((0..1000).map(|_| pause()).any(|()| is_answered(&server)));
    assert!(stalled.read_to_end(&mut Vec::new()).unwrap_or_default() < bytes.len());
}

/// Only Linux has more than one loopback address by default.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn one_address_cannot_keep_all_the_connections() {
    let world = World::unconnected();
    let (path, _) = large_blob(&world);
    let stalled = format!("GET {path} HTTP/1.0\r\n\r\n");
    let http2 = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    for opening in ["", "GET /head HTTP/1.1\r\nhost", &stalled, http2] {
        let flags = "--public --max-connections 4 --timeout 300";
        let mut server = world.author.serve(&format!("{REGISTRY} {flags}"));
        let mut held = Vec::new();
        for _ in 0..5 {
            let socket = tokio::net::TcpSocket::new_v4().unwrap();
            socket.bind("127.0.0.2:0".parse().unwrap()).unwrap();
            let mut stream = socket.connect(server.address()).await.unwrap().into_std().unwrap();
            // The one that is turned away may be reset already.
            let _ = stream.write_all(opening.as_bytes());
            held.push(stream);
        }
        server
            .process
            .until("it to be full", |it| it.stderr().contains("turned away").then_some(()));
        assert_eq!(server.get("/head", "").status, 200, "{opening}");

        let is_closed = |mut stream: &TcpStream| match stream.read_to_end(&mut Vec::new()) {
            Err(error) => error.kind() != std::io::ErrorKind::WouldBlock,
            Ok(_) => true,
        };
        // Reading would let a stalled download end by itself.
        if opening != stalled {
            let closed = || held.iter().filter(|it| is_closed(it)).count();
            server.process.until("an eviction", |_| (closed() == 2).then_some(()));
        }
    }
}

#[test]
fn the_head_and_its_tag_follow_every_commit_and_a_restore_at_once() {
    let world = World::unconnected();
    let token = token(&world, "ci --publish acme");
    world.author.kpm(&format!("registry refresh --lifetime 30d --registry {REGISTRY}")).succeeds();
    let [server, replica] = [(); 2].map(|()| world.author.serve(REGISTRY));
    let (mut tag, head_file) = (String::new(), format!("{REGISTRY}/head"));
    let mut expect = |sequence: u32| {
        let head = server.ask("GET", "/head", &token, &[("if-none-match", &tag)], b"");
        assert!(head.body == world.bytes(format!("{REGISTRY}/log/{sequence}")), "{sequence}");
        tag = head.header("etag").into();
        let again = server.ask("GET", "/head", &token, &[("if-none-match", &tag)], b"");
        assert_eq!(again.status, 304);
    };
    expect(2);
    gemm(&world);
    expect(3);
    let third = world.bytes(&head_file);
    let yank = format!("yank acme/gemm@1.0.0 --registry {}", replica.url);
    holding(&world.author, &replica.url, &token).kpm(&yank).succeeds();
    // As if the replica had died between its commit and the copy.
    world.write(&head_file, &third);
    expect(4);
    fs_err::remove_file(world.path(format!("{REGISTRY}/log/4"))).unwrap();
    expect(3);
}

#[test]
fn it_speaks_tls_under_a_base_path() {
    let Some(openssl) = tool("OPENSSL") else { return };
    let world = World::unconnected();
    let key = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    for arguments in [
        "-subj /CN=ca -keyout ca.key -out ca.pem",
        "-subj /CN=kpm -keyout tls.key -out tls.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ] {
        let words = key.split_whitespace().chain(arguments.split_whitespace());
        Run::of(world.author.command(&openssl).args(words)).succeeds();
    }
    let swapped = format!("serve {REGISTRY} --tls-cert tls.key --tls-key tls.pem");
    world.author.kpm(&swapped).fails().says("as a PEM certificate and key");

    let flags = "--tls-cert tls.pem --tls-key tls.key --base-path kernels/";
    let server = world.author.serve(&format!("{REGISTRY} {flags}"));
    let (url, token) = (&server.url, token(&world, "ci --publish acme"));
    assert!(url.starts_with("https://") && url.ends_with("/kernels"));
    let trusting =
        |terminal| holding(terminal, url, &token).env("KPM_CA_FILE", world.author.path("ca.pem"));
    let folder = world.package("acme/gemm", "1.0.0").cubin("sm_80").folder();
    trusting(&folder).kpm(&format!("publish --registry {url}")).succeeds();
    let add = format!("registry add main {url}");
    holding(&world, url, &token).kpm(&add).fails().says("certificate");
    trusting(&world).kpm(&add).succeeds();
    trusting(&world).kpm("install acme/gemm --profile sm_80@12.9").succeeds();
}

#[test]
fn a_proxy_may_keep_or_strip_the_base_path() {
    let world = World::unconnected();
    let server = world.author.serve(&format!("{REGISTRY} --public --base-path /kernels"));
    for (path, status) in [("/kernels/head", 200), ("/head", 200), ("/kernelshead", 404)] {
        assert_eq!(server.get(path, "").status, status, "{path}");
    }
    assert_eq!(server.get("/api/v1/openapi.json", "").json()["servers"][0]["url"], "/kernels");
}

#[test]
fn silent_and_hasty_clients_are_turned_away() {
    let world = World::unconnected();
    let (hasty, other) = (token(&world, "hasty"), token(&world, "other --publish acme"));
    let server = world.author.serve(&format!("{REGISTRY} --timeout 2 --rate-limit 1"));
    let post = |length: u64| {
        format!(
            "POST /api/v1/keysets HTTP/1.1\r\nhost: kpm\r\nauthorization: Bearer {other}\r\n\
             content-length: {length}\r\n\r\n"
        )
    };
    let unfinished = ["", "GET /head HTTP/1.1\r\nhost", &post(10), &post(1 << 40)]
        .map(|start| connect(&server, start));
    let answers = unfinished.map(|mut stream| {
        let mut answer = String::new();
        stream.read_to_string(&mut answer).expect("the server hangs up");
        answer.split(' ').nth(1).unwrap_or_default().to_owned()
    });
    assert_eq!(answers, ["", "", "408", "413"]);

    let refused = (0..200).map(|_| server.get("/head", &hasty)).find(|it| it.status == 429);
    assert_eq!(refused.unwrap().header("retry-after"), "1");
    assert_eq!(server.get("/head", &other).status, 200);
}

#[test]
fn health_follows_the_storage() {
    let world = World::unconnected();
    let server = world.author.serve(REGISTRY);
    assert_eq!(server.get("/api/v1/health", "").status, 200);
    fs_err::rename(world.path(REGISTRY), world.path("../../unmounted")).unwrap();
    let sick = server.get("/api/v1/health", "");
    assert!(sick.status == 503 && !sick.text().contains(REGISTRY));
    assert!(server.process.stderr().contains("there is no registry at"));
}

#[cfg(unix)]
#[test]
fn it_finishes_the_request_in_progress_before_it_stops() {
    let world = World::unconnected();
    gemm(&world);
    let token = token(&world, "ci --publish acme");
    let mut server = world.author.serve(&format!("{REGISTRY} --timeout 300"));
    let body = r#"{"yanked":true,"reason":"slow"}"#;
    let mut stream = TcpStream::connect(server.address()).unwrap();
    let head = format!(
        "PUT /api/v1/packages/acme/gemm/yanks/1.0.0 HTTP/1.1\r\nhost: kpm\r\n\
         authorization: Bearer {token}\r\nexpect: 100-continue\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    stream.write_all(head.as_bytes()).unwrap();
    stream.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();

    server.process.terminate();
    server.process.until("it to stop", |it| it.stderr().contains("stopping").then_some(()));
    stream.write_all(body.as_bytes()).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    assert!(answer.ends_with(r#"{"changed":true}"#), "{answer}");
    server.process.wait().succeeds().says(r#""action":"yank""#);
}
