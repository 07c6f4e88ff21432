//! The probe's compute shader, as SPIR-V 1.0, and its twin on the CPU.
//!
//! Each invocation does `words[index] = words[index] * FACTOR + index`.

/// How many invocations a work group has.
pub(super) const GROUP_SIZE: u32 = 64;
const FACTOR: u32 = 1_664_525;

pub(super) fn expected(words: &[u32]) -> Vec<u32> {
    words
        .iter()
        .zip(0..)
        .map(|(word, index)| word.wrapping_mul(FACTOR).wrapping_add(index))
        .collect()
}

/// The numbers that the specification gives to instructions.
#[derive(Clone, Copy)]
enum Op {
    MemoryModel = 14,
    EntryPoint = 15,
    ExecutionMode = 16,
    Capability = 17,
    TypeVoid = 19,
    TypeInt = 21,
    TypeVector = 23,
    TypeRuntimeArray = 29,
    TypeStruct = 30,
    TypePointer = 32,
    TypeFunction = 33,
    Constant = 43,
    Function = 54,
    FunctionEnd = 56,
    Variable = 59,
    Load = 61,
    Store = 62,
    AccessChain = 65,
    Decorate = 71,
    MemberDecorate = 72,
    CompositeExtract = 81,
    IAdd = 128,
    IMul = 132,
    Label = 248,
    Return = 253,
}

// And those that it gives to operands.
const MAGIC: u32 = 0x0723_0203;
const VERSION_1_0: u32 = 0x0001_0000;
const SHADER: u32 = 1;
const LOGICAL: u32 = 0;
const GLSL_450: u32 = 1;
const COMPUTE: u32 = 5;
const LOCAL_SIZE: u32 = 17;
const INPUT: u32 = 1;
const UNIFORM: u32 = 2;
const BUFFER_BLOCK: u32 = 3;
const ARRAY_STRIDE: u32 = 6;
const BUILT_IN: u32 = 11;
const BINDING: u32 = 33;
const DESCRIPTOR_SET: u32 = 34;
const OFFSET: u32 = 35;
const GLOBAL_INVOCATION_ID: u32 = 28;

/// Its entry point is `main`, and its buffer is at binding 0 of set 0.
pub(super) fn code() -> Vec<u32> {
    let mut id_count = 0;
    let mut new_id = || {
        id_count += 1;
        id_count
    };
    let [void, procedure, uint, vector, array, block] = std::array::from_fn(|_| new_id());
    let [to_vector, to_block, to_uint] = std::array::from_fn(|_| new_id());
    let [zero, factor, invocation, buffer, main, start] = std::array::from_fn(|_| new_id());
    let [position, index, place, word, product, sum] = std::array::from_fn(|_| new_id());
    let name = u32::from_le_bytes(*b"main");
    let instructions: &[(Op, &[u32])] = &[
        (Op::Capability, &[SHADER]),
        (Op::MemoryModel, &[LOGICAL, GLSL_450]),
        (Op::EntryPoint, &[COMPUTE, main, name, 0, invocation]),
        (Op::ExecutionMode, &[main, LOCAL_SIZE, GROUP_SIZE, 1, 1]),
        (Op::Decorate, &[invocation, BUILT_IN, GLOBAL_INVOCATION_ID]),
        (Op::Decorate, &[array, ARRAY_STRIDE, 4]),
        (Op::MemberDecorate, &[block, 0, OFFSET, 0]),
        (Op::Decorate, &[block, BUFFER_BLOCK]),
        (Op::Decorate, &[buffer, DESCRIPTOR_SET, 0]),
        (Op::Decorate, &[buffer, BINDING, 0]),
        (Op::TypeVoid, &[void]),
        (Op::TypeFunction, &[procedure, void]),
        (Op::TypeInt, &[uint, 32, 0]),
        (Op::TypeVector, &[vector, uint, 3]),
        (Op::TypeRuntimeArray, &[array, uint]),
        (Op::TypeStruct, &[block, array]),
        (Op::TypePointer, &[to_vector, INPUT, vector]),
        (Op::TypePointer, &[to_block, UNIFORM, block]),
        (Op::TypePointer, &[to_uint, UNIFORM, uint]),
        (Op::Constant, &[uint, zero, 0]),
        (Op::Constant, &[uint, factor, FACTOR]),
        (Op::Variable, &[to_vector, invocation, INPUT]),
        (Op::Variable, &[to_block, buffer, UNIFORM]),
        (Op::Function, &[void, main, 0, procedure]),
        (Op::Label, &[start]),
        (Op::Load, &[vector, position, invocation]),
        (Op::CompositeExtract, &[uint, index, position, 0]),
        (Op::AccessChain, &[to_uint, place, buffer, zero, index]),
        (Op::Load, &[uint, word, place]),
        (Op::IMul, &[uint, product, word, factor]),
        (Op::IAdd, &[uint, sum, product, index]),
        (Op::Store, &[place, sum]),
        (Op::Return, &[]),
        (Op::FunctionEnd, &[]),
    ];
    let mut code = vec![MAGIC, VERSION_1_0, 0, id_count + 1, 0];
    for (operation, operands) in instructions {
        let length = operands.len() as u32 + 1;
        code.push(length << 16 | *operation as u32);
        code.extend(*operands);
    }
    code
}
