//! The speed and the balance of placement.

use std::{collections::HashMap, hint::black_box, time::Instant};

use integration::Bed;
use ractor_kube::{Member, Topology};

use crate::percentile;

async fn topology(size: usize) -> Topology {
    let bed = Bed::stand_in();
    for index in 0..size {
        bed.peer(&format!("p{index}")).await;
    }
    bed.builder("").observe().await.unwrap().topology()
}

pub async fn measure() {
    let identities: Vec<String> = (0..1_000_000).map(|index| format!("user-{index}")).collect();
    for size in [10, 1000] {
        let topology = topology(size).await;
        let samples = identities.chunks(50_000).map(|batch| {
            let began = Instant::now();
            for identity in batch {
                black_box(topology.owner(black_box("cart"), identity));
            }
            began.elapsed().as_nanos() as f64 / batch.len() as f64
        });
        println!("owner() at {size} members: {:.0} ns", percentile(samples.collect(), 50));
    }

    let ten = topology(10).await;
    let eleven = topology(11).await;
    let (mut shares, mut moved, mut strayed): (HashMap<&str, u32>, u32, u32) = Default::default();
    for identity in &identities {
        let [before, after] = [&ten, &eleven].map(|it| it.owner("cart", identity).map(Member::id).unwrap());
        *shares.entry(before).or_default() += 1;
        moved += u32::from(before != after);
        strayed += u32::from(before != after && after != "p10");
    }
    println!("the busiest of 10 members: {:.4}x its share", f64::from(*shares.values().max().unwrap()) / 1e5);
    println!("an eleventh moves {moved} of a million identities, {strayed} of them to anyone else");
}
