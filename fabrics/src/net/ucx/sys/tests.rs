use super::*;
use crate::net::layout;

#[test]
fn the_bindings_match_the_installed_headers() {
    layout::check! {
        headers: ["ucp/api/ucp.h"],
        flags: [],
        types: [
            ucs_status_t == "ucs_status_t" {},
            ucp_params_t <= "ucp_params_t" { field_mask, features, estimated_num_eps },
            ucp_worker_params_t <= "ucp_worker_params_t" { field_mask, thread_mode },
            ucp_worker_attr_t <= "ucp_worker_attr_t" {
                field_mask, address_flags, address, address_length,
            },
            ucp_ep_params_t <= "ucp_ep_params_t" {
                field_mask, address, err_handler.cb, err_handler.arg,
            },
            ucp_mem_map_params_t <= "ucp_mem_map_params_t" { field_mask, address, length, prot },
            ucp_request_param_t <= "ucp_request_param_t" {
                op_attr_mask, flags, cb, datatype, user_data, reply_buffer,
            },
            ucp_am_handler_param_t <= "ucp_am_handler_param_t" { field_mask, id, cb, arg },
            ucp_am_recv_param_t <= "ucp_am_recv_param_t" { recv_attr },
        ],
        constants: [
            UCS_OK, UCS_ERR_BUSY, UCS_ERR_LAST, UCS_THREAD_MODE_SERIALIZED,
            UCP_PARAM_FIELD_FEATURES, UCP_PARAM_FIELD_ESTIMATED_NUM_EPS, UCP_FEATURE_RMA,
            UCP_FEATURE_AMO32, UCP_FEATURE_AMO64, UCP_FEATURE_AM, UCP_FEATURE_WAKEUP,
            UCP_WORKER_PARAM_FIELD_THREAD_MODE, UCP_WORKER_ATTR_FIELD_ADDRESS,
            UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS, UCP_WORKER_ADDRESS_FLAG_NET_ONLY,
            UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, UCP_EP_PARAM_FIELD_ERR_HANDLER,
            UCP_MEM_MAP_PARAM_FIELD_ADDRESS, UCP_MEM_MAP_PARAM_FIELD_LENGTH,
            UCP_MEM_MAP_PARAM_FIELD_PROT, UCP_MEM_MAP_PROT_LOCAL_READ, UCP_MEM_MAP_PROT_LOCAL_WRITE,
            UCP_MEM_MAP_PROT_REMOTE_READ, UCP_MEM_MAP_PROT_REMOTE_WRITE, UCP_OP_ATTR_FIELD_CALLBACK,
            UCP_OP_ATTR_FIELD_USER_DATA, UCP_OP_ATTR_FIELD_DATATYPE, UCP_OP_ATTR_FIELD_FLAGS,
            UCP_OP_ATTR_FIELD_REPLY_BUFFER, UCP_DATATYPE_CONTIG, UCP_DATATYPE_SHIFT,
            UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_AND, UCP_ATOMIC_OP_OR, UCP_ATOMIC_OP_XOR,
            UCP_ATOMIC_OP_SWAP, UCP_ATOMIC_OP_CSWAP, UCP_AM_SEND_FLAG_EAGER,
            UCP_AM_RECV_ATTR_FLAG_RNDV, UCP_AM_HANDLER_PARAM_FIELD_ID,
            UCP_AM_HANDLER_PARAM_FIELD_CB, UCP_AM_HANDLER_PARAM_FIELD_ARG,
        ],
    }
}
