//! Input past each stated limit is refused, by the limit's name, in little memory and time.

use kpm_format::blob::Class;
use kpm_fuzz::forgery::{Forgery, bomb, fatbin, tar};
use serde_json::Value;

use crate::malformed::{PLAIN_SIZE_FIELD, wheel, with_field};
use crate::support::{Run, Terminal, World, files_under, kpm_program, repository};

mod libraries;
mod settings;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const ZSTD: u64 = 0x8000;
const BITCODE: &[u8] = b"BC\xc0\xde";
const IMPORT: &str = "import big --name acme/lib --version 1.0.0 -o out";
const PACKAGE: &str = "[package]\nname = 'acme/big'\nversion = '1.0.0'\n";

const MODULES: &str = "100000 modules in a package";
const PACKAGE_BYTES: &str = "68719476736 plain bytes in a package";
const VARIANT_BYTES: &str = "2147483648 bytes in a variant";
const DOCUMENT_BYTES: &str = "16777216 bytes in a manifest or signed document";
const README_BYTES: &str = "1048576 bytes in a README";
const TABLES: &str = "250000 tables in a TOML file";
const TARGETS: &str = "1000 targets in a list";

/// Runs kpm in 512 MB, and with far more CPU time than a build without optimisation needs.
///
/// The cap is on writable memory. One on address space would count files that are only mapped,
/// and the 64 MB that glibc sets aside for each thread and never touches.
#[must_use = "check how it ended"]
pub(crate) fn capped(terminal: &Terminal, line: &str) -> Run {
    let mut shell = terminal.env("RAYON_NUM_THREADS", "4").command("sh");
    shell.args(["-c", "ulimit -d 500000 && ulimit -t 60 && exec \"$@\"", "sh"]);
    Run::of(shell.arg(kpm_program()).args(line.split_whitespace()))
}

/// `limit` is a number and a name, which must also be a row of the manual's table.
#[track_caller]
fn refused(terminal: &Terminal, line: &str, limit: &str) {
    capped(terminal, line).fails().says(&format!("past the limit of {limit}"));
    let name = limit.split_once(' ').unwrap().1;
    let row = format!("\n| {name} |");
    let mut pages = files_under(&repository().join("docs")).into_iter();
    assert!(pages.any(|page| std::fs::read_to_string(page).is_ok_and(|text| text.contains(&row))));
}

/// A file that takes no room on the disk.
fn sparse(terminal: &Terminal, name: &str, start: &[u8], size: u64) {
    terminal.write(name, start);
    fs_err::OpenOptions::new()
        .write(true)
        .open(terminal.path(name))
        .unwrap()
        .set_len(size)
        .unwrap();
}

fn author() -> Terminal {
    let author = World::empty();
    author.kpm("key new").succeeds();
    author
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

#[test]
fn in_a_signed_release() {
    let user = World::empty();
    let refuses = |limit, edit: &dyn Fn(&mut Forgery)| {
        let mut package = Forgery::with_files(&["a"]);
        edit(&mut package);
        user.write("big.kpkg", tar(&package.archive()));
        user.write("big.kbundle", tar(&package.bundle()));
        refused(&user, "verify big.kpkg", limit);
        refused(&user.env("KPM_PROJECT", "big.kbundle"), "export out -p sm_90@12.4", limit);
    };
    let code = Forgery::with_files(&["a"]).release.groups[0].tables[0].clone();
    let frame = code.frames[0];
    refuses(MODULES, &|it| it.release.groups[0].modules = usize::MAX);
    for unit in [&br#""a","#[..], b"],["] {
        let names =
            [br#"{"format":1,"groups":[["#, &unit.repeat(100_001)[..], br#""z"]]}"#].concat();
        refuses(MODULES, &|it| it.set_plain(it.release.directory, &names));
    }
    refuses("1000 variants of a module", &|it| {
        it.release.groups[0].tables = vec![code.clone(); 1001]
    });
    refuses(TARGETS, &|it| it.release.supports = vec!["sm_90".into(); 1001]);
    refuses(VARIANT_BYTES, &|it| it.release.blobs[frame].plain = 2 * GIB + 1);
    refuses(PACKAGE_BYTES, &|it| {
        for number in 0..32 {
            let index = it.add(Class::File, &[number]);
            it.release.blobs[index].plain = 2 * GIB;
        }
    });
    refuses(PACKAGE_BYTES, &|it| {
        it.release.blobs[frame].plain = 2 * GIB;
        it.release.groups[0].tables[0].frames = vec![frame; 32];
    });
    refuses(PACKAGE_BYTES, &|it| {
        let mut table: Value = serde_json::from_slice(&it.plain(code.table)).unwrap();
        table["modules"]["gemm"]["length"] = (2 * GIB).into();
        for number in 0..32 {
            table["modules"][number.to_string()] = table["modules"]["gemm"].clone();
        }
        it.set_plain(code.table, table.to_string().as_bytes());
    });
    refuses("268435456 plain bytes in a table or index", &|it| {
        it.release.blobs[code.table].plain = 256 * MIB + 1;
    });
    refuses("1024 stored bytes for a blob of its plain size", &|it| {
        it.set_stored(frame, vec![0; 1025], 0);
    });
    refuses(README_BYTES, &|it| {
        it.release.readme = Some(it.add(Class::Meta, &vec![b'a'; MIB as usize + 1]));
    });
    refuses("134217728 bytes in a zstd window", &|it| {
        let mut wide = bomb(b"", b"a", 10);
        wide[5] = 18 << 3;
        it.set_stored(frame, wide, 10);
    });
}

#[test]
fn in_an_archive_or_bundle() {
    let (user, package) = (World::empty(), Forgery::with_files(&["a"]));
    for document in 0..2 {
        let enlarged = |mut members: Vec<(String, Vec<u8>)>| {
            members[document].1.resize(16 * MIB as usize + 1, b' ');
            tar(&members)
        };
        user.write("big.kpkg", enlarged(package.archive()));
        refused(&user, "verify big.kpkg", DOCUMENT_BYTES);
        user.write("big.kbundle", enlarged(package.bundle()));
        refused(&user.env("KPM_PROJECT", "big.kbundle"), "list", DOCUMENT_BYTES);
    }
    sparse(&user, "big.kpkg", &tar(&package.archive()), 100 * GIB);
    refused(&user, "verify big.kpkg", "1048576 bytes after the end of a tar file");

    let mut members = package.archive();
    let mut envelope: Value = serde_json::from_slice(&members[0].1).unwrap();
    envelope["signatures"] = vec![envelope["signatures"][0].clone(); 65].into();
    members[0].1 = envelope.to_string().into();
    user.write("big.kpkg", tar(&members));
    refused(&user, "verify big.kpkg", "64 signatures on a document");
}

#[test]
fn in_a_project_or_registry() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    let yank = format!("yank acme/gemm@1.0.0 --registry {} --reason ", World::REGISTRY);
    let limit = "1024 bytes in the reason for a yank or purge";
    refused(&world.author, &(yank + &"a".repeat(1025)), limit);
    let limit = "64 characters in each half of a package name";
    refused(&world, &format!("install acme/{}", "a".repeat(65)), limit);

    sparse(&world, "gpu.toml", b"", 100 * GIB);
    refused(&world, "install acme/gemm --profile gpu.toml", DOCUMENT_BYTES);
    let registry = files_under(&world.path(World::REGISTRY));
    for file in registry.iter().filter(|file| !file.to_str().unwrap().contains("/packages/")) {
        fs_err::remove_file(file).unwrap();
        sparse(&world, file.to_str().unwrap(), b"", 100 * GIB);
    }
    capped(&world, "install acme/gemm --profile sm_90").fails().says("than the 16777216 bytes");
    for file in ["kpm.lock", "kpm.toml"] {
        sparse(&world, file, b"", 100 * GIB);
        refused(&world, "install", DOCUMENT_BYTES);
    }
}

#[test]
fn in_a_manifest() {
    let author = author();
    let refuses = |rest: &str, limit| {
        author.write("kpm.toml", [PACKAGE, rest].concat());
        refused(&author, "pack", limit);
    };
    let numbered = |count, item: &dyn Fn(u32) -> String| (0..count).map(item).collect::<String>();
    refuses(&format!("[modules]\n{}", numbered(100_001, &|n| format!("{n}={{}}\n"))), MODULES);
    refuses(&numbered(250_001, &|n| format!("[modules.m{n}]\n")), TABLES);
    let dotted = numbered(20_000, &|n| format!("k{n}{}=1\n", ".a".repeat(60)));
    refuses(&dotted, TABLES);
    refuses(&format!("include = [{}]", "1,".repeat(8_000_000)), "4000000 tokens in a TOML file");
    author.write("kpm.toml", "");
    author.write("kpm.lock", format!("format = 1\n{dotted}"));
    refused(&author, "list", TABLES);
    fs_err::remove_file(author.path("kpm.lock")).unwrap();
    refuses(&format!("supports = '{}'", numbered(501, &|n| format!("{} ", n + 20))), TARGETS);
    refuses(&format!("[modules.'{}a']", "a/".repeat(512)), "1024 bytes in a module name");
    refuses(
        &format!("[modules.{}]", "a".repeat(201)),
        "200 bytes between slashes in a module name",
    );
    let test = "[[tests]]\nmodule = 'm'\nexpect.y = { repeat = [1], length = 33554433 }";
    refuses(test, "33554432 elements in a test's buffer");

    (0..33).for_each(|number| sparse(&author, &format!("data/{number}"), b"", 2 * GIB));
    refuses("include = 'data/*'", PACKAGE_BYTES);
    sparse(&author, "big", b"", 2 * GIB + 1);
    refuses("include = 'big'", VARIANT_BYTES);
    refuses("[modules.m]\nfiles = ['big']", VARIANT_BYTES);
    author.write("small", "");
    refuses("include = 'small'\nreadme = 'big'", README_BYTES);
}

#[test]
fn in_a_kernel_file_library_or_wheel() {
    let user = World::empty();
    let refuses = |file: &[u8], limit| {
        user.write("big", file);
        refused(&user, "inspect big", limit);
    };
    refuses(&fatbin(&[(2, ZSTD, b"", 2 * GIB + 1)]), VARIANT_BYTES);
    refuses(&fatbin(&[(2, ZSTD, &b""[..], 2 * GIB); 33]), PACKAGE_BYTES);
    refuses(&shader(257, 1), "256 entry points in a Vulkan module");
    refuses(&shader(256, 65_000), "4096 push constants of an entry point");
    let abbreviation = |fields: u64| [(2, 2), (fields % 16 + 16, 5), (fields / 16, 5)];
    refuses(&[BITCODE, &bits(&abbreviation(65))].concat(), "64 fields in a bitcode abbreviation");
    refuses(
        &[BITCODE, &bits(&abbreviation(0).repeat(1025))].concat(),
        "1024 abbreviations for a bitcode block",
    );

    sparse(&user, "big", &shader(1, 1), 100 * GIB);
    refused(&user, "inspect big", VARIANT_BYTES);
    refused(&user, IMPORT, VARIANT_BYTES);
    let mut cut = fatbin(&[]);
    cut[15] = 1;
    user.write("big", [&b"a library"[..], &cut.repeat(101)].concat());
    refused(&user, IMPORT, "100 damaged containers in a file");
    let names: Vec<_> = (0..33).map(|number| format!("{number}.so")).collect();
    let members: Vec<_> = names.iter().map(|name| (&**name, Some(&b"a"[..]))).collect();
    user.write("big", with_field(wheel(&members), PLAIN_SIZE_FIELD, 1 << 31));
    refused(&user, IMPORT, PACKAGE_BYTES);
}

#[test]
fn in_the_records_of_bitcode() {
    let user = World::empty();
    user.write("big", [BITCODE, &block(0, [0x23, 0].repeat(10_000_001))].concat());
    refused(&user, "inspect big", "10000000 bitcode records outside functions");

    // Each of these functions takes half a byte here, and hundreds in memory.
    let text = |code, text: &str| {
        let letters =
            text.bytes().flat_map(|it| [(u64::from(it) % 32 + 32, 6), (u64::from(it) / 32, 6)]);
        [(3, 4), (code, 6), (text.len() as u64, 6)].into_iter().chain(letters).collect::<Vec<_>>()
    };
    let abbreviation = [vec![(2, 4), (11, 5), (8 << 1 | 1, 9)], vec![(1, 9); 10]].concat();
    let module = [text(2, "x86_64-linux"), abbreviation, vec![(4, 4); 10_000]].concat();
    let strings = [(2, 4), (2, 5), (1 << 1 | 1, 9), (5 << 1, 4), (4, 4), (0, 6)];
    let blocks =
        [block(13, bits(&text(1, "LLVM19"))), block(8, bits(&module)), block(23, bits(&strings))];
    user.write("big", [BITCODE, &blocks.concat()].concat());
    capped(&user, "inspect big").fails().says("overlap");
}

/// Each of these takes minutes to a reader that goes over its input once for each item.
#[test]
fn below_the_limits_work_grows_only_with_the_input() {
    let user = World::empty();
    let declaration = "\n.shared".repeat(300_000);
    user.write("big", format!(".version 8.0\n.target sm_80\n.entry k() {{{declaration} .b8 x; }}"));
    capped(&user, "inspect big").succeeds();

    // A cubin whose sections of shared memory all claim to be the same notes.
    let (sections, notes) = (30_000, 12 * 500_000);
    let section = |kind, at, size| words(&[0, kind, 0, 0, 0, 0, at, 0, size, 0, 0, 0, 4, 0, 0, 0]);
    let header = [0x464c_457f, 0x3301_0102, 7, 0, 190 << 16 | 2, 124, 0, 0, 0, 0, 80 + notes, 0];
    let counts = [80, 64, 64 << 16, 1 << 16 | (sections + 2)];
    let file = [
        [words(&header), words(&counts), b".nv.shared.k\0\0\0\0".to_vec(), vec![0; notes as usize]],
        [
            section(0, 0, 0),
            section(3, 64, 16),
            section(7, 80, notes).repeat(sections as usize),
            vec![],
        ],
    ];
    user.write("big", file.concat().concat());
    capped(&user, "inspect big").succeeds().prints("sm_80");
}

/// A Vulkan module whose entry points share a block of push constants.
fn shader(entry_points: usize, constants: usize) -> Vec<u8> {
    let instruction = |opcode: u32, operands: &[u32]| {
        [&[(operands.len() as u32 + 1) << 16 | opcode], operands].concat()
    };
    let parts = [
        vec![0x0723_0203, 0x1_0000, 0, 9, 0],
        instruction(14, &[0, 1]),
        instruction(15, &[5, 1, u32::from(b'k')]).repeat(entry_points),
        instruction(16, &[1, 17, 1, 1, 1]),
        instruction(22, &[5, 32]),
        instruction(23, &[6, 5, 4]),
        instruction(30, &[vec![2], vec![6; constants]].concat()),
        instruction(32, &[3, 9, 2]),
        instruction(59, &[3, 4, 9]),
        instruction(54, &[0, 1, 0, 0]),
        instruction(56, &[]),
    ];
    words(&parts.concat())
}

/// A block of bitcode whose items are numbered in four bits.
fn block(id: u32, mut items: Vec<u8>) -> Vec<u8> {
    items.resize((items.len() + 1).next_multiple_of(4), 0);
    [words(&[4 << 10 | id << 2 | 1, items.len() as u32 / 4]), items].concat()
}

/// Packs fields, each a value and a width.
fn bits(fields: &[(u64, u32)]) -> Vec<u8> {
    let bits =
        fields.iter().flat_map(|&(value, width)| (0..width).map(move |bit| value >> bit & 1));
    let bits: Vec<_> = bits.collect();
    bits.chunks(8).map(|byte| byte.iter().rfold(0, |sum, bit| sum << 1 | *bit as u8)).collect()
}
