//! The compiler's helper routines, a byte or a bit at a time. Rust's own are faster, and take 2 KB more.

// SAFETY: each routine has the arguments and the effect that Arm's run-time ABI gives its name, and keeps
// the registers that a callee must. Rust's versions are weak symbols, so these replace them.
core::arch::global_asm!(
    r#"
    .syntax unified
    .section .text.runtime, "ax"
    .macro entries names:vararg
        .irp name, \names
            .global __aeabi_\name
            .thumb_func
            __aeabi_\name:
        .endr
    .endm

    // To r0, from r1, r2 bytes. It runs backwards if the target lies above the source.
    entries memmove, memmove4, memmove8, memcpy, memcpy4, memcpy8
        cbz r2, 2f
        cmp r0, r1
        bhi 3f
    1:  ldrb r3, [r1], 1
        strb r3, [r0], 1
        subs r2, 1
        bne 1b
    2:  bx lr
    3:  subs r2, 1
        ldrb r3, [r1, r2]
        strb r3, [r0, r2]
        bne 3b
        bx lr

    // At r0, r1 bytes of r2.
    entries memclr, memclr4, memclr8
        movs r2, 0
    entries memset, memset4, memset8
        cbz r1, 2f
    1:  subs r1, 1
        strb r2, [r0, r1]
        bne 1b
    2:  bx lr

    // r1:r0 by r3:r2. The quotient is in r1:r0, and the remainder in r3:r2.
    entries uldivmod
        push {{r4, r5, r6, lr}}
        movs r4, 0
        movs r5, 0
        movs r6, 64
    1:  adds r0, r0
        adcs r1, r1
        adcs r4, r4
        adcs r5, r5
        cmp r4, r2
        sbcs lr, r5, r3
        bcc 2f
        subs r4, r2
        mov r5, lr
        adds r0, 1
    2:  subs r6, 1
        bne 1b
        mov r2, r4
        mov r3, r5
        pop {{r4, r5, r6, pc}}
    "#
);
