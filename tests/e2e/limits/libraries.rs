//! Libraries, the archives and environments that they come in, and releases that hold them.

use kpm_format::blob::{Class, Patch};
use kpm_format::document::Document;
use kpm_format::library::{Span, Tree};
use kpm_fuzz::forgery::{Forgery, bomb, fatbin, tar, tar_with};
use kpm_fuzz::libraries::{bundle, compressed, fatbin_of, host_library};

use super::{GIB, MIB, PACKAGE_BYTES, author, capped, refused, sparse};
use crate::malformed::{PLAIN_SIZE_FIELD, wheel, with_field};
use crate::support::{Terminal, World, repository};

const MEMBERS: &str = "500000 members in an archive";
const RECORD_BYTES: &str = "67108864 bytes in a RECORD or conda record";
const SEPARATORS: &str = "2000000 commas and line ends in a RECORD";
const SLIM_BYTES: &str = "65536 bytes in a KPM_SLIM";
const REQUIREMENT: &str = "1024 bytes in a Requires-Dist line";
const SETS: &str = "1000 sets of variants in a library";
const WHEEL: &str = "a-1-py3-none-any.whl";
const PACK: &str = "pack a-1-py3-none-any.whl --name acme/a";
const METADATA: &str = "Metadata-Version: 2.1\nName: a\nVersion: 1\n";

fn library() -> Vec<u8> {
    host_library(&fatbin_of(&[("sm_80", 0), ("sm_90", 0)]))
}

/// Writes [`WHEEL`], with this file in its `.dist-info`.
fn write_wheel(user: &Terminal, file: &str, contents: &[u8]) {
    let tags = b"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n";
    let usual = [("METADATA", METADATA.as_bytes()), ("WHEEL", tags), ("RECORD", b"a.so,,\n")];
    let files = usual.into_iter().filter(|it| it.0 != file).chain([(file, contents)]);
    let files = Vec::from_iter(files.map(|(name, it)| (format!("a-1.dist-info/{name}"), it)));
    let (library, files) = (library(), files.iter().map(|(name, it)| (&**name, Some(*it))));
    user.write(WHEEL, wheel(&Vec::from_iter(files.chain([("a.so", Some(&library[..]))]))));
}

#[test]
fn in_an_archive() {
    let user = author();
    let refuses = |archive: &[u8], limit| {
        user.write("big", archive);
        refused(&user, "check big -p h100", limit);
    };
    let header = |kind, size| {
        let mut header = tar_with(&[("a.so".into(), Vec::new())], |_, header| {
            header.set_entry_type(kind);
            header.set_size(size);
        });
        header.truncate(512);
        header
    };
    let mebibyte = vec![b'a'; MIB as usize];
    for kind in [tar::EntryType::GNULongName, tar::EntryType::XHeader] {
        let endless = bomb(&header(kind, GIB), &mebibyte, 600);
        refuses(&endless, "1048576 bytes in a tar member's headers");
    }
    let file = |size| [header(tar::EntryType::Regular, size), library(), vec![0; 4096]].concat();
    refuses(&file(8 * GIB + 1), "8589934592 bytes in a member that is read into memory");
    refuses(&file(64 * GIB + 1), PACKAGE_BYTES);
    refuses(&wheel(&[(&"a".repeat(4097), Some(b"a"))]), "4096 bytes in a member's name");

    let xz = repository().join("tests/fuzz/findings/inputs/xz-dictionary-of-2-gib");
    user.write("big", fs_err::read(xz).unwrap());
    capped(&user, "check big -p h100").exits(1).says("dictionary is past the limit of 256 MiB");

    let names: Vec<_> = (0..33).map(|number| format!("{number}.so")).collect();
    let members: Vec<_> = names.iter().map(|name| (&**name, Some(&b"a"[..]))).collect();
    refuses(&with_field(wheel(&members), PLAIN_SIZE_FIELD, 1 << 31), PACKAGE_BYTES);

    // The end of a zip file of ten million members.
    let counts = [44, 0, 0, 10_000_000, 10_000_000, 0, 0].map(u64::to_le_bytes);
    let end = [&counts[0][..], &counts[1][..4], &counts[2..].concat()].concat();
    user.write(WHEEL, [&wheel(&members), &b"PK\x06\x06"[..], &end].concat());
    for command in ["check -p h100", "slim -p h100 -o out", "pack --name acme/a"] {
        refused(&user, &format!("{command} {WHEEL}"), MEMBERS);
    }
}

#[test]
fn in_the_members_of_a_tar_file() {
    let (user, empty) = (World::empty(), tar(&[("a".into(), Vec::new())]));
    user.write("big", bomb(b"", &empty[..512].repeat(1000), 501));
    refused(&user, "check big -p h100", MEMBERS);
}

#[test]
fn in_a_wheels_own_files() {
    let user = author();
    let slim = &format!("slim {WHEEL} -p h100 -o out");
    for file in ["METADATA", "WHEEL"] {
        write_wheel(&user, file, &vec![b'\n'; 16 * MIB as usize + 1]);
        refused(&user, PACK, "16777216 bytes in a wheel's METADATA or WHEEL");
    }
    for (size, limit) in [(64 * MIB + 1, RECORD_BYTES), (60 * MIB, SEPARATORS)] {
        write_wheel(&user, "RECORD", &vec![b','; size as usize]);
        refused(&user, PACK, limit);
        refused(&user, slim, limit);
    }
    write_wheel(&user, "KPM_SLIM", &b"a\n".repeat(40_000));
    refused(&user, slim, SLIM_BYTES);

    let nested = |depth| format!("{METADATA}Requires-Dist: b;{}", "(".repeat(depth));
    write_wheel(&user, "METADATA", nested(100_000).as_bytes());
    refused(&user, PACK, REQUIREMENT);
    write_wheel(&user, "METADATA", nested(1022).as_bytes());
    capped(&user, PACK).exits(1).says("it is no valid wheel");
}

#[test]
fn in_an_environments_records() {
    for (file, start, size, limit) in [
        ("a-1.dist-info/RECORD", &b""[..], 100 * GIB, RECORD_BYTES),
        ("a-1.dist-info/RECORD", &b"a\n".repeat(2_000_001), 4_000_002, SEPARATORS),
        ("a-1.dist-info/KPM_SLIM", b"", 100 * GIB, SLIM_BYTES),
        ("conda-meta/b.json", b"", 100 * GIB, RECORD_BYTES),
    ] {
        let user = World::empty();
        user.record("site", "a-1", &["a.so"]);
        ["site/a.so", "site/b.so"].iter().for_each(|path| user.write(path, library()));
        sparse(&user, &format!("site/{file}"), start, size);
        refused(&user, "check site -p h100", limit);
        // Its licence is unknown.
        capped(&user, "slim site -p h100").succeeds().says(limit);
        assert!(user.bytes("site/b.so") == library());
    }
}

/// A module of PTX for each number, each for its own versions of the ISA.
fn distinct_modules(count: u16) -> Vec<u8> {
    let module = |number: u16| {
        let ptx = |minor| format!(".version 7.{minor}\n.target sm_75\n.entry k() {{ ret; }}\n");
        let entries = Vec::from_iter((0..10).filter(|bit| number >> bit & 1 == 1).map(ptx));
        fatbin(&Vec::from_iter(entries.iter().map(|it| (1, 0, it.as_bytes(), 0))))
    };
    (1..=count).flat_map(module).collect()
}

#[test]
fn in_a_library() {
    let user = World::empty();
    user.write("big", host_library(&distinct_modules(1001)));
    refused(&user, "check big -p h100", SETS);

    // Each says that it holds 2 GiB.
    let ids = ["gfx90a", "gfx942"].map(|it| format!("hipv4-amdgcn-amd-amdhsa--{it}"));
    let entries = [(&*ids[0], &b"a"[..]), (&ids[1], &vec![0; 5 << 20])];
    let mut lying = compressed(&bundle(&entries), 3, 1);
    lying[16..24].copy_from_slice(&(2 * GIB).to_le_bytes());
    user.write("big", host_library(&lying.repeat(33)));
    refused(&user, "check big -p mi300x", "68719476736 bytes decompressed from one library");

    user.write("big", host_library(&fatbin(&[(2, 0, b"no cubin", 0)]).repeat(101)));
    refused(&user, "check big -p h100", "100 damaged containers in a file");
}

/// Each module that lacks the GPU asks what all the others were built for.
#[test]
fn a_verdict_on_many_sets_of_variants_takes_little_work() {
    let older = ["sm_50", "sm_52", "sm_53", "sm_60", "sm_61", "sm_62", "sm_70", "sm_72", "sm_75"];
    let module = |number: u32| {
        let targets = older.iter().enumerate().filter(|(bit, _)| number >> bit & 1 == 1);
        fatbin_of(&Vec::from_iter(targets.map(|(_, target)| (*target, 0))))
    };
    let (user, modules) = (World::empty(), Vec::from_iter((1..400).flat_map(module)));
    let widest = ["sm_50", "sm_60", "sm_70", "sm_80", "sm_90", "sm_100"].map(|it| (it, 1 << 20));
    user.write("big", host_library(&[modules, fatbin_of(&widest)].concat()));
    capped(&user, "slim big -p h100 --dry-run").succeeds().says("Would slim");
}

#[test]
fn in_a_release_of_builds() {
    let user = World::empty();
    let write = |edit: &dyn Fn(&mut Forgery)| {
        let mut package = Forgery::with_wheel();
        edit(&mut package);
        user.write("big.kpkg", tar(&package.archive()));
    };
    let refuses = |limit, edit: &dyn Fn(&mut Forgery)| {
        write(edit);
        refused(&user, "verify big.kpkg", limit);
    };
    let build = Forgery::with_wheel().release.builds.remove(0);
    let edit_tree = |package: &mut Forgery, edit: &dyn Fn(&mut Tree)| {
        let mut tree = Tree::from_json(&package.plain(build.tree)).unwrap();
        edit(&mut tree);
        package.set_plain(build.tree, &tree.to_json());
    };
    refuses("1000 builds in a release", &|it| it.release.builds = vec![build.clone(); 1001]);
    refuses("50000 libraries or parts in a release", &|it| {
        it.release.builds[0].libraries = vec![build.libraries[0].clone(); 50_001];
    });
    refuses(SETS, &|it| {
        let modules = &mut it.release.library_code[0].modules;
        modules.resize(1001, modules[0].clone());
    });
    refuses(REQUIREMENT, &|it| {
        it.release.builds[0].wheel.as_mut().unwrap().requires.push("(".repeat(1025));
    });
    refuses("67108864 plain bytes in a build's frame", &|it| {
        it.release.blobs[build.frames[0]].plain = 64 * MIB + 1;
    });
    refuses("500000 files in a build", &|it| {
        edit_tree(it, &|tree| tree.folders = vec![String::new(); 500_000]);
    });
    refuses(PACKAGE_BYTES, &|it| edit_tree(it, &|tree| tree.files[0].size = 64 * GIB));
    refuses("67108864 plain bytes in a patch, its result or its bases", &|it| {
        let (blob, mut base) = (it.release.blobs[1].clone(), it.release.blobs[1].clone());
        base.plain = 64 * MIB + 1;
        it.release.blobs[1].content = Some(blob.digest);
        it.release.blobs[1].patch = Some(Patch { blob, bases: vec![base], level: None }.into());
    });

    // The limit on frames holds for one that only the list of files names, too.
    write(&|it| {
        let frame = it.add(Class::File, b"");
        it.set_stored(frame, bomb(b"", &vec![0; MIB as usize], 65), 65 * MIB);
        edit_tree(it, &|tree| tree.files[1].spans = vec![Span(frame, 0, tree.files[1].size)]);
    });
    capped(&user, "verify big.kpkg").fails().says("`k.ptx` disagrees with its release");
}
