//! Random nested datatypes behave as their type maps say.

use farside_core::datatype::{Cursor, Element, copy, copy_items};
use farside_core::reduce::{Kernel, Op, reduce};
use farside_model::Model;
use fastrand::Rng;
use proptest::prelude::*;

/// The offset of each of the next `bytes`, taken in runs of at most `limit`.
fn walk(cursor: &mut Cursor, mut bytes: usize, limit: usize) -> Vec<isize> {
    let mut offsets = Vec::new();
    while let Some(run) = cursor.next_run(limit.min(bytes)) {
        assert!((1..=limit.min(bytes)).contains(&run.bytes()), "{run:?}");
        offsets.extend(run.blocks().flat_map(|start| start..start + run.len as isize));
        bytes -= run.bytes();
    }
    offsets
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn queries_match(seed: u64, count in 0..4usize) {
        let model = Model::random(seed);
        let (datatype, recipe) = (&model.datatype, &model.recipe);
        let (low, high) = model.true_bounds();
        assert_eq!(datatype.size(), model.byte_offsets(1).count(), "{recipe}");
        assert_eq!(datatype.lower_bound(), model.bounds.map_or(0, |bounds| bounds.0), "{recipe}");
        assert_eq!(datatype.extent(), model.extent(), "{recipe}");
        assert_eq!((datatype.true_lower_bound(), datatype.true_extent()), (low, high - low));
        if let Some(&(first, _)) = model.type_map.first() {
            let uniform = model.type_map.iter().all(|&(element, _)| element == first);
            assert_eq!(datatype.element(), uniform.then_some(first), "{recipe}");
        }

        let offsets: Vec<_> = model.byte_offsets(count).collect();
        let span = offsets.iter().min().zip(offsets.iter().max()).map(|(&low, &high)| low..high + 1);
        assert_eq!(datatype.layout().span(count), Some(span.unwrap_or(0..0)), "{recipe}");
        if let Some(&first) = offsets.first() {
            let gap_free = offsets.windows(2).all(|pair| pair[1] == pair[0] + 1);
            assert_eq!(datatype.layout().contiguous(count), gap_free.then_some(first), "{recipe}");
        }
    }

    #[test]
    fn cursors_walk_and_skip(seed: u64, count in 0..4usize) {
        let (model, mut rng) = (Model::random(seed), Rng::with_seed(seed));
        let offsets: Vec<_> = model.byte_offsets(count).collect();
        let mut cursor = model.datatype.layout().cursor(count);
        assert_eq!(walk(&mut cursor.clone(), usize::MAX, usize::MAX), offsets, "{}", model.recipe);
        let mut rest = &offsets[..];
        while !rest.is_empty() {
            let step = rng.usize(0..=rest.len()).min(1 << rng.u32(..14));
            if rng.bool() {
                cursor.skip(step);
            } else {
                assert_eq!(walk(&mut cursor, step, rng.usize(1..99)), rest[..step], "{}", model.recipe);
            }
            rest = &rest[step..];
            assert_eq!(cursor.remaining(), rest.len());
        }
        assert_eq!(cursor.next_run(1), None);
    }

    #[test]
    fn element_layouts_keep_elements_whole(seed: u64, code in 0..Element::ALL.len(), holed: bool) {
        let element = if holed { Element::ShortInt } else { Element::ALL[code] };
        let (model, width) = (Model::writable(seed, Some(element)), element.width());
        let mut cursor = model.datatype.element_layout().cursor(2);
        let mut starts = Vec::new();
        while let Some(run) = cursor.next_run(5 * width) {
            assert_eq!(run.len % width, 0, "{}", model.recipe);
            starts.extend(run.blocks().flat_map(|at| (at..at + run.len as isize).step_by(width)));
        }
        assert!(model.elements(2).map(|(_, at)| at).eq(starts), "{}", model.recipe);
    }

    #[test]
    fn long_arrays_of_short_items_pack_and_unpack(seed: u64, count in 9..200usize, piece in 1..9000usize) {
        let mut models = (0..).map(|turn| Model::writable(seed.wrapping_add(turn), None));
        let model = models.find(|model| model.datatype.size() <= 300).unwrap();
        let (source, base) = (model.random_buffer(count, 1), model.base(count));
        let [mut expected, mut unpacked] = [2, 2].map(|seed| model.random_buffer(count, seed));
        let (mut reader, mut writer) = (model.datatype.layout().cursor(count), model.datatype.layout().cursor(count));
        let mut packed = vec![0; reader.remaining()];
        for piece in packed.chunks_mut(piece) {
            // SAFETY: both buffers hold the items.
            unsafe {
                reader.pack(source.as_ptr().add(base), piece.as_mut_ptr(), piece.len());
                writer.unpack(unpacked.as_mut_ptr().add(base), piece.as_ptr(), piece.len());
            }
        }
        assert_eq!(packed, model.pack(&source, count), "{}", model.recipe);
        model.unpack(&mut expected, count, &packed);
        assert_eq!(unpacked, expected, "{}", model.recipe);
    }

    #[test]
    fn packing_in_pieces_matches(seed: u64, count in 0..4usize, piece in 1..500usize) {
        let model = Model::random(seed);
        let (buffer, base) = (model.random_buffer(count, seed), model.base(count));
        let mut cursor = model.datatype.layout().cursor(count);
        let mut packed = vec![0; cursor.remaining()];
        for piece in packed.chunks_mut(piece) {
            // SAFETY: the buffer holds the items.
            unsafe { cursor.pack(buffer[base..].as_ptr(), piece.as_mut_ptr(), piece.len()) };
        }
        assert_eq!(packed, model.pack(&buffer, count), "{}", model.recipe);
    }

    #[test]
    fn copying_between_layouts_matches(seed: u64, count in 1..4usize, piece in 1..2000usize) {
        let (from, to) = (Model::random(seed), Model::writable(!seed, None));
        let to_count = (from.datatype.size() * count).div_ceil(to.datatype.size());
        let (source, blank) = (from.random_buffer(count, 1), to.random_buffer(to_count, 2));
        let packed = from.pack(&source, count);
        let [mut expected, mut copied, mut unpacked] = [blank.clone(), blank.clone(), blank];
        to.unpack(&mut expected, to_count, &packed);

        let from_base = source.as_ptr().wrapping_add(from.base(count));
        let base = to.base(to_count);
        let mut reader = from.datatype.layout().cursor(count);
        let mut writer = to.datatype.layout().cursor(to_count);
        let mut unpacker = writer.clone();
        for piece in packed.chunks(piece) {
            // SAFETY: each buffer holds its items.
            unsafe {
                copy(copied.as_mut_ptr().add(base), &mut writer, from_base, &mut reader, piece.len());
                unpacker.unpack(unpacked.as_mut_ptr().add(base), piece.as_ptr(), piece.len());
            }
        }
        assert!(copied == expected && unpacked == expected, "{} to {}", from.recipe, to.recipe);
    }

    #[test]
    fn copying_whole_items_matches(seed: u64, is_alike: bool) {
        let models = (0..).map(|turn| Model::writable(seed.wrapping_add(turn), None));
        let mut models = models.filter(|model| model.datatype.size() <= 100);
        let (ours, theirs) = (models.next().unwrap(), models.next().unwrap());
        let (to, from) = (&ours, if is_alike { &ours } else { &theirs });
        let (to_count, count) = if is_alike { (3, 3) } else { (from.datatype.size(), to.datatype.size()) };
        let (source, mut copied) = (from.random_buffer(count, 1), to.random_buffer(to_count, 2));
        let (packed, mut expected) = (from.pack(&source, count), copied.clone());
        to.unpack(&mut expected, to_count, &packed);
        let writer = (copied.as_mut_ptr().wrapping_add(to.base(to_count)), to.datatype.layout(), to_count);
        let reader = (source.as_ptr().wrapping_add(from.base(count)), from.datatype.layout(), count);
        // SAFETY: each buffer holds its items, which have as many bytes.
        unsafe { copy_items(writer, reader, packed.len()) };
        assert!(copied == expected, "{} to {}", from.recipe, to.recipe);
    }

    #[test]
    fn a_reduction_from_dense_operands_follows_the_type_map(seed: u64, count in 0..4usize, piece in 1..99usize) {
        let model = Model::writable(seed, Some(Element::U32));
        let (mut found, base) = (model.random_buffer(count, 1), model.base(count));
        let (mut expected, operands) = (found.clone(), Vec::from_iter(1..=model.elements(count).count() as u32));
        for ((_, at), operand) in model.elements(count).zip(&operands) {
            let bytes = &mut expected[base.strict_add_signed(at)..][..4];
            bytes.copy_from_slice(&bytemuck::pod_read_unaligned::<u32>(bytes).wrapping_add(*operand).to_ne_bytes());
        }
        let (kernel, mut cursor) = (Kernel::find(Op::Sum, Element::U32).unwrap(), model.datatype.layout().cursor(count));
        for piece in operands.chunks(piece) {
            // SAFETY: the buffer holds the items.
            unsafe { kernel.apply_ahead(found.as_mut_ptr().add(base), &mut cursor, piece.as_ptr().cast(), size_of_val(piece)) };
        }
        assert!(found == expected, "{}", model.recipe);
    }

    #[test]
    fn signatures_match(seed: u64) {
        let model = Model::random(seed);
        let (datatype, recipe) = (&model.datatype, &model.recipe);
        let mut leaves = Vec::new();
        datatype.for_each_leaf(2, |leaf, count| leaves.extend(vec![leaf.element; count]));
        assert!(model.elements(2).map(|(element, _)| element).eq(leaves.clone()), "{recipe}");

        let halves = |leaf: Element| leaf.pair().map_or(vec![leaf], |(a, b)| vec![a, b]);
        let mut bytes = 0;
        for (index, basic) in leaves.into_iter().flat_map(halves).enumerate() {
            bytes += basic.size();
            assert_eq!(datatype.elements_in(bytes), Some(index + 1), "{recipe}");
            assert_eq!(datatype.bytes_in(index + 1), Some(bytes), "{recipe}");
            assert!(basic.size() == 1 || datatype.elements_in(bytes - 1).is_none(), "{recipe}");
        }
    }

    #[test]
    fn reductions_follow_the_type_map(seed: u64, count in 0..4usize) {
        let model = Model::writable(seed, Some(Element::U32));
        let (input, mut inout) = (model.random_buffer(count, 1), model.random_buffer(count, 2));
        let (mut expected, base) = (inout.clone(), model.base(count));
        for (_, at) in model.elements(count) {
            let at = base.strict_add_signed(at);
            let read = |bytes: &[u8]| bytemuck::pod_read_unaligned::<u32>(&bytes[at..at + 4]);
            let sum = read(&input).wrapping_add(read(&inout));
            expected[at..at + 4].copy_from_slice(&sum.to_ne_bytes());
        }
        // SAFETY: both buffers hold the items.
        unsafe {
            let (input, inout) = (input.as_ptr().add(base), inout.as_mut_ptr().add(base));
            reduce(Op::Sum, &model.datatype, count, input, inout).unwrap();
        }
        assert!(inout == expected, "{}", model.recipe);
    }
}
