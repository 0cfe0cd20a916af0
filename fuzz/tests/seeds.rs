use std::{fs, path::Path};

/// The seeds hold what fuzzing has found. Each is also cut short at several places.
#[test]
fn every_target_takes_its_seeds() {
    let own = std::env::var("CARGO_MANIFEST_DIR").unwrap();
    for (name, target) in fuzz::TARGETS {
        let seeds: Vec<_> =
            fs::read_dir(Path::new(&own).join("seeds").join(name)).unwrap().collect();
        assert!(!seeds.is_empty(), "{name} has no seed");
        for path in seeds.into_iter().map(|it| it.unwrap().path()) {
            println!("{}", path.display());
            let seed = fs::read(path).unwrap();
            (0..=16).for_each(|part| target(&seed[..seed.len() * part / 16]));
        }
    }
}
