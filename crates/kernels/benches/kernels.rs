//! Each kernel on each backend, from memory, on one thread: `cargo bench -p veilmatch-kernels`.

use veilmatch_kernels::{Backend, Dpf, Factors, Rows};
use veilmatch_os::cpu_time;

const RECORDS: usize = 1 << 19;
const CHUNK: usize = 4096;

fn report(backend: Backend, what: &str, mut run: impl FnMut()) {
    let time = |_| {
        let start = cpu_time();
        run();
        (cpu_time() - start).as_nanos()
    };
    let best = (0..5).map(time).min().unwrap_or_default();
    println!("{:9} {what:28} {:7.1} ns a record", backend.name(), best as f64 / RECORDS as f64);
}

fn main() {
    let mut memory = vec![0; RECORDS * (4 * 512 + 12)];
    Backend::best().prg(&[1; 16], 0, 0, &mut memory);
    let (mut products, mut checksums) = (vec![0u32; CHUNK], vec![0; CHUNK]);
    let dpf = Dpf { bits: 31, hash_key: [2; 16] };
    let key_bytes = Dpf::correction_bytes(dpf.bits);
    let (roots, points, mut shares) = (vec![0; CHUNK], vec![0; CHUNK], vec![0; CHUNK / 8]);

    for backend in Backend::available() {
        for dim in [128, 512] {
            let (stride, vector) = (4 * dim + 12, vec![3; dim]);
            report(backend, &format!("checked product, {dim}-d"), || {
                for chunk in memory[..RECORDS * stride].chunks(CHUNK * stride) {
                    let rows = Rows::new(chunk, stride, 4 * dim);
                    backend.checked_products(rows, &vector, &mut products, &vector, &mut checksums);
                }
            });
        }
        let (vector, mut many) = (vec![3u32; 512], vec![0; 64 * 96]);
        let factors = Factors::new(vec![&vector[..]; 64], RECORDS);
        let mut many: Vec<_> = many.chunks_mut(96).collect();
        report(backend, "product, 512-d, one of 64", || {
            for tile in memory[..RECORDS / 64 * 2060].chunks(96 * 2060) {
                backend.matrix_product(Rows::new(tile, 2060, 2048), &factors, &mut many, 0);
            }
        });
        report(backend, "512 multiply-adds, the limit", || {
            backend.spin_multiplier(RECORDS * 512 / backend.spin_multiplier(1));
        });
        let mut planes = vec![0; CHUNK / 2];
        report(backend, "bit planes of 32 bits", || {
            (0..RECORDS / CHUNK).for_each(|_| backend.bit_planes(&products, &mut planes));
        });
        report(backend, "PRG, 128 words", || {
            (0..RECORDS / 32).for_each(|_| backend.prg(&[1; 16], 0, 0, &mut memory[..16384]));
        });
        report(backend, "deal a 32-bit comparison", || {
            for chunk in memory[..RECORDS * key_bytes].chunks_mut(CHUNK * key_bytes) {
                backend.deal_dpfs(dpf, [&roots, &roots], &points, chunk);
            }
        });
        report(backend, "walk a 32-bit comparison", || {
            for chunk in memory[..RECORDS * key_bytes].chunks(CHUNK * key_bytes) {
                backend.evaluate_dpfs(dpf, &roots, chunk, &points, &mut shares);
            }
        });
    }
}
