use super::{Launch, Outcome, Program, Region, run};

/// Runs `body` with `%out` pointing at 64 words, and `%at` at this thread's own.
fn words(body: &str, blocks: u32, threads: u32) -> Outcome<Vec<u32>> {
    let ptx = format!(
        ".func (.param .b32 r) twice(.param .b32 a) {{
            .reg .b32 %r<2>; ld.param.b32 %r1, [a]; add.s32 %r1, %r1, %r1; st.param.b32 [r], %r1; ret;
        }}
        .entry test(.param .u64 out) {{
            .reg .b64 %out, %at; .reg .b32 %t, %r<4>; .reg .pred %p;
            ld.param.u64 %out, [out]; mov.u32 %t, %tid.x; mad.wide.u32 %at, %t, 4, %out;
            {body}
        }}"
    );
    let mut memory = vec![0u32; 64];
    let start = memory.as_mut_ptr() as u64;
    let global = |at| match (start..start + 256).contains(&at) {
        true => Ok(Region { addresses: start..start + 256, loses_stores: false }),
        false => Err("not allocated".into()),
    };
    let (blocks, threads) = ([blocks, 1, 1], [threads, 1, 1]);
    let arguments = vec![start.to_ne_bytes().into()];
    let launch = Launch { blocks, threads, dynamic_shared_bytes: 0, arguments };
    run(&Program::compile(&ptx, "test")?, &launch, &global).map(|()| memory)
}

#[test]
fn computes_as_the_manual_says() {
    for (code, expected) in [
        ("shr.s32 %r0, -8, 40;", u32::MAX),
        ("shl.b32 %r0, 1, 32;", 0),
        ("mul.hi.u32 %r0, -1, -1;", u32::MAX - 1),
        ("mov.b64 {_, %r0}, 0x700000005;", 7),
        ("div.s32 %r0, -7, 2;", -3i32 as u32),
        ("bfe.s32 %r0, 0x8000, 8, 8;", -128i32 as u32),
        ("prmt.b32 %r0, 0x33221100, 0x77665544, 0x7531;", 0x7755_3311),
        ("cvt.rzi.u32.f32 %r0, 0fBF800000;", 0),
        ("cvt.rn.bf16x2.f32 %r0, 0f3F808000, 0f3F808001;", 0x3f80_3f81),
        ("ex2.approx.ftz.f32 %r0, 0fC3000000;", 0),
        ("setp.ltu.f32 %p, 0f7FC00000, 0f00000000; selp.u32 %r0, 5, 6, %p;", 5),
        ("setp.ne.f32 %p, 0f7FC00000, 0f00000000; selp.u32 %r0, 5, 6, %p;", 6),
        (
            "{ .param .b32 a; .param .b32 b; st.param.b32 [a], 21; call.uni (b), twice, (a);
               ld.param.b32 %r0, [b]; }",
            42,
        ),
    ] {
        let got = words(&format!("{code} st.global.u32 [%out], %r0;"), 1, 1).unwrap();
        assert_eq!(got[0], expected, "{code}");
    }
}

#[test]
fn a_missing_barrier_shows() {
    let reverse = |barrier| {
        let body = format!(
            ".shared .b32 s[64]; shl.b32 %r0, %t, 2; st.shared.u32 [%r0], %t; {barrier}
             sub.s32 %r0, 252, %r0; ld.shared.u32 %r1, [%r0]; st.global.u32 [%at], %r1;"
        );
        words(&body, 1, 64).unwrap().into_iter().eq((0..64).rev())
    };
    assert!(reverse("barrier.sync 0;"));
    assert!(!reverse(""));
    assert!(!reverse("bar.warp.sync -1;"));
}

#[test]
fn a_block_can_wait_for_a_later_one() {
    let body = "setp.eq.u32 %p, %ctaid.x, 2; @%p st.relaxed.sys.global.u32 [%out], 7;
        again: ld.acquire.sys.global.u32 %r0, [%out]; setp.eq.u32 %p, %r0, 0; @%p bra again;
        red.global.add.u32 [%out+4], %r0;";
    assert_eq!(words(body, 3, 1).unwrap()[1], 21);
}

#[test]
fn names_what_a_kernel_does_wrong() {
    for (body, cause) in [
        ("st.global.u32 [%at+4], 0;", "thread [63, 0, 0] of block [0, 0, 0], at line 7: not alloc"),
        ("ld.global.v2.u32 {%r0, %r1}, [%at];", "not aligned to 8 bytes"),
        (".shared .b32 s[2]; st.shared.u32 [s+8], 0;", "outside the 8 bytes of shared memory"),
        ("ld.param.u32 %r0, [out+8];", "outside the 8 bytes of the parameters"),
        ("setp.lt.u32 %p, %t, 32; @%p barrier.sync 0, 64;", "never come"),
        ("trap;", "trapped"),
        ("brev.b32 %r0, 1;", "`brev.b32` is unknown"),
    ] {
        let error = words(body, 1, 64).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
