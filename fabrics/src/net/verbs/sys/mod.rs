//! libibverbs, loaded at run time.

mod generated;
mod objects;

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use farside_core::Result;

use crate::library::{Library, functions, preserving_signals};
pub(super) use generated::*;
pub(super) use objects::*;

// What the library exports. Its data path is in each context's table.
functions! {
    struct Api;
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    ibv_query_gid(*mut ibv_context, u8, c_int, *mut ibv_gid) -> c_int;
    ibv_query_pkey(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
    ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    ibv_ack_async_event(*mut ibv_async_event);
    ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_uint) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events(*mut ibv_cq, c_uint);
    ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
    ibv_destroy_srq(*mut ibv_srq) -> c_int;
    ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_uint) -> c_int;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
    ibv_create_ah(*mut ibv_pd, *mut ibv_ah_attr) -> *mut ibv_ah;
    ibv_destroy_ah(*mut ibv_ah) -> c_int;
    ibv_wc_status_str(ibv_wc_status) -> *const c_char;
}

fn api() -> Result<&'static Api> {
    static API: OnceLock<Result<Api>> = OnceLock::new();
    let load = || {
        // SAFETY: the table repeats the signatures in verbs.h.
        unsafe { Api::resolve(&library()?) }
    };
    API.get_or_init(load).as_ref().map_err(Clone::clone)
}

fn library() -> Result<Library> {
    let package = "rdma-core (libibverbs1 and ibverbs-providers on Debian)";
    preserving_signals(|| Library::load("libibverbs.so.1", package))
}

/// Whether the library drops an optional access flag that the kernel or the device does not know.
/// It has done so since it has had this function, and refused the flag before.
pub(super) fn has_optional_access_flags() -> bool {
    // SAFETY: the function is never called.
    library().is_ok_and(|it| unsafe { it.symbol::<extern "C" fn()>(c"ibv_reg_mr_iova2") }.is_ok())
}

#[test]
fn the_library_is_fork_safe_with_no_setting() {
    if let Err(why) = devices(|_| false) {
        assert!(std::env::var_os("CI").is_none(), "{why}");
        return eprintln!("skipped: {why}");
    }
    let library = Library::load("libibverbs.so.1", "rdma-core").unwrap();
    // SAFETY: this is the signature in verbs.h, where 0 is `IBV_FORK_DISABLED`.
    let status = unsafe { library.symbol::<extern "C" fn() -> c_int>(c"ibv_is_fork_initialized") };
    assert_ne!(status.unwrap()(), 0);
}

#[test]
fn the_bindings_match_the_installed_headers() {
    crate::net::layout::check! {
        headers: ["infiniband/verbs.h"], flags: [],
        types: [
            ibv_device == "struct ibv_device" { transport_type, name, ibdev_path },
            ibv_context == "struct ibv_context" {
                ops.poll_cq, ops.req_notify_cq, ops.post_srq_recv, ops.post_send, ops.post_recv,
                async_fd, num_comp_vectors,
            },
            ibv_device_attr == "struct ibv_device_attr" {
                vendor_id, max_qp_wr, max_sge, max_cqe, max_qp_rd_atom, max_qp_init_rd_atom,
                atomic_cap, max_srq, max_srq_wr, max_qp, phys_port_cnt,
            },
            ibv_port_attr <= "struct ibv_port_attr" {
                state, active_mtu, gid_tbl_len, max_msg_sz, lid, active_width, active_speed,
                link_layer, flags, pkey_tbl_len,
            },
            ibv_gid == "union ibv_gid" { raw },
            ibv_mr == "struct ibv_mr" { addr, length, lkey, rkey },
            ibv_comp_channel == "struct ibv_comp_channel" { fd },
            ibv_cq == "struct ibv_cq" { context },
            ibv_srq == "struct ibv_srq" { context },
            ibv_qp == "struct ibv_qp" { context, qp_num },
            ibv_srq_init_attr == "struct ibv_srq_init_attr" { attr.max_wr, attr.max_sge },
            ibv_qp_init_attr == "struct ibv_qp_init_attr" {
                send_cq, recv_cq, srq, cap.max_send_wr, cap.max_recv_wr, cap.max_send_sge,
                cap.max_recv_sge, cap.max_inline_data, qp_type,
            },
            ibv_ah_attr == "struct ibv_ah_attr" {
                grh.dgid, grh.sgid_index, grh.hop_limit, grh.traffic_class, dlid, sl, is_global, port_num,
            },
            ibv_qp_attr == "struct ibv_qp_attr" {
                qp_state, path_mtu, qkey, rq_psn, sq_psn, dest_qp_num, qp_access_flags, ah_attr,
                max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port_num, timeout, retry_cnt,
                rnr_retry, pkey_index,
            },
            ibv_sge == "struct ibv_sge" { addr, length, lkey },
            ibv_recv_wr == "struct ibv_recv_wr" { wr_id, next, sg_list, num_sge },
            ibv_send_wr == "struct ibv_send_wr" {
                wr_id, next, sg_list, num_sge, opcode, send_flags, wr.rdma.remote_addr,
                wr.rdma.rkey, wr.atomic.remote_addr, wr.atomic.compare_add, wr.atomic.swap,
                wr.atomic.rkey, wr.ud.ah, wr.ud.remote_qpn, wr.ud.remote_qkey,
            },
            ibv_wc == "struct ibv_wc" { wr_id, status, vendor_err, byte_len, wc_flags },
            ibv_async_event == "struct ibv_async_event" { element.port_num, event_type },
        ],
        constants: [
            IBV_QPT_RC, IBV_QPT_UD, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND,
            IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_SEND_INLINE,
            IBV_SEND_SIGNALED, IBV_ACCESS_REMOTE_ATOMIC, IBV_QP_DEST_QPN, IBV_LINK_LAYER_ETHERNET,
        ],
    }
}
