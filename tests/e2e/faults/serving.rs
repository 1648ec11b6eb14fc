//! A server whose disk fills up.

use super::disk::Disk;
use super::gemm;
use crate::serving::{events, holding, token};
use crate::support::{Server, World};

#[test]
fn a_full_disk_is_reported_to_publishers_and_in_health_until_there_is_room() {
    // Uploads wait in the temporary folder, which may be on another disk.
    for folder in [World::REGISTRY, "../../uploads"] {
        let world = World::unconnected();
        gemm(&world, "1.0.0").publish();
        let token = token(&world, "ci --publish acme");
        let operator = world.author.env("TMPDIR", world.cd("../../uploads").path(""));
        let disk = Disk::new(&world.path(folder), "full-while=full", None);
        let mut process =
            disk.start(&operator, &format!("serve {} --listen 127.0.0.1:0", World::REGISTRY));
        let server = Server { url: process.first_line(), process };
        let url = server.url.clone();
        let await_health = |server: &Server, status: u16| {
            let pause = || std::thread::sleep(std::time::Duration::from_millis(100));
            let mut answers = (0..1000).map(|_| pause()).map(|()| server.get("/api/v1/health", ""));
            answers.find(|answer| answer.status == status).unwrap().text()
        };
        await_health(&server, 200);

        // It is more than the sockets' buffers hold, so the answer is ready before it is all sent.
        let noise = (0..300_000_u32).map(|it| kpm_format::Digest::of(&it.to_le_bytes()).hex());
        let archive = gemm(&world, "1.1.0").data("table.txt", &noise.collect::<String>()).pack();
        let publisher = holding(&world.author, &url, &token);
        let publish = || publisher.kpm_with("publish --registry", &[&url, &archive.path]);
        let flag = world.path(folder).join("full");
        world.write(&flag, "");
        assert!(await_health(&server, 507).contains("disk is full"));
        publish().fails().says("the server's disk is full").says("free space");
        let refused = events(&server, "request").into_iter().filter(|it| it["status"] == 503);
        assert_eq!(refused.count(), 0);
        if folder == World::REGISTRY {
            let yank = format!("yank acme/gemm@1.0.0 --registry {url}");
            publisher.kpm(&yank).fails().says("the server's disk is full");
        }
        assert_eq!(server.get("/api/v1/health?check=read", "").status, 200);
        let user = holding(&world, &url, &token);
        user.kpm(&format!("registry add main {url}")).succeeds();
        user.kpm("install acme/gemm --profile sm_90@12.4").succeeds();

        fs_err::remove_file(flag).unwrap();
        await_health(&server, 200);
        publish().succeeds();
    }
}
