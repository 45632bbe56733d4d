use super::*;
use crate::net::layout;

#[test]
fn the_bindings_match_the_installed_headers() {
    layout::check! {
        headers: [
            "rdma/fabric.h", "rdma/fi_atomic.h", "rdma/fi_cm.h", "rdma/fi_endpoint.h",
            "rdma/fi_errno.h", "rdma/fi_rma.h"
        ],
        flags: [],
        types: [
            fi_info <= "struct fi_info" {
                next, caps, mode, addr_format, src_addr, tx_attr, rx_attr, ep_attr, domain_attr,
                fabric_attr,
            },
            fi_tx_attr <= "struct fi_tx_attr" { op_flags, iov_limit },
            fi_rx_attr <= "struct fi_rx_attr" {},
            fi_ep_attr <= "struct fi_ep_attr" { type_ = "type", max_msg_size },
            fi_domain_attr <= "struct fi_domain_attr" {
                name, threading, resource_mgmt, mr_mode, mr_key_size,
            },
            fi_fabric_attr <= "struct fi_fabric_attr" { prov_name },
            fi_context2 == "struct fi_context2" {},
            fi_cq_attr == "struct fi_cq_attr" { size, format, wait_obj, wait_set },
            fi_wait_attr == "struct fi_wait_attr" { wait_obj },
            fid_wait <= "struct fid_wait" { ops },
            fi_av_attr == "struct fi_av_attr" {},
            fi_atomic_attr == "struct fi_atomic_attr" {},
            fi_cq_msg_entry == "struct fi_cq_msg_entry" { op_context, len },
            fi_cq_err_entry <= "struct fi_cq_err_entry" { op_context, err, err_data_size },
            fi_ioc == "struct fi_ioc" { addr, count },
            fi_rma_iov == "struct fi_rma_iov" { addr, len, key },
            fi_rma_ioc == "struct fi_rma_ioc" { addr, count, key },
            fi_msg == "struct fi_msg" { msg_iov, desc, iov_count, addr, context },
            fi_msg_rma == "struct fi_msg_rma" { desc, iov_count, addr, rma_iov, context },
            fi_msg_atomic == "struct fi_msg_atomic" { desc, addr, rma_iov, datatype, op, context },
            fid == "struct fid" { ops },
            fid_fabric <= "struct fid_fabric" { ops },
            fid_domain <= "struct fid_domain" { ops, mr },
            fid_av <= "struct fid_av" { ops },
            fid_cq <= "struct fid_cq" { ops },
            fid_mr <= "struct fid_mr" { mem_desc, key },
            fid_ep <= "struct fid_ep" { cm, msg, rma, atomic },
            fi_ops <= "struct fi_ops" { close, bind, control },
            fi_ops_fabric <= "struct fi_ops_fabric" { domain, wait_open, trywait },
            fi_ops_wait <= "struct fi_ops_wait" { wait },
            fi_ops_domain <= "struct fi_ops_domain" { av_open, cq_open, endpoint, query_atomic },
            fi_ops_mr <= "struct fi_ops_mr" { reg },
            fi_ops_av <= "struct fi_ops_av" { insert },
            fi_ops_cq <= "struct fi_ops_cq" { read, readerr },
            fi_ops_cm <= "struct fi_ops_cm" { getname },
            fi_ops_msg <= "struct fi_ops_msg" { recv, sendmsg },
            fi_ops_rma <= "struct fi_ops_rma" { readmsg, writemsg },
            fi_ops_atomic <= "struct fi_ops_atomic" { readwritemsg, compwritemsg },
        ],
        constants: [
            FI_MSG, FI_RMA, FI_ATOMIC, FI_READ, FI_WRITE, FI_SEND, FI_RECV, FI_TRANSMIT,
            FI_REMOTE_READ, FI_REMOTE_WRITE, FI_CONTEXT, FI_CONTEXT2,
            FI_COMPLETION, FI_INJECT_COMPLETE, FI_DELIVERY_COMPLETE, FI_FETCH_ATOMIC,
            FI_COMPARE_ATOMIC, FI_MR_LOCAL, FI_MR_VIRT_ADDR, FI_MR_ALLOCATED, FI_MR_PROV_KEY,
            FI_MR_ENDPOINT, FI_EP_RDM, FI_THREAD_DOMAIN, FI_RM_ENABLED, FI_CQ_FORMAT_MSG,
            FI_WAIT_NONE, FI_WAIT_FD, FI_WAIT_SET, FI_ENABLE, FI_GETWAIT, FI_ADDR_UNSPEC, FI_SOCKADDR_IN,
            FI_SOCKADDR_IN6, FI_EAGAIN, FI_ENODATA, FI_EOTHER, FI_EAVAIL, FI_ENOKEY, FI_UINT8,
            FI_UINT16, FI_UINT32, FI_UINT64, FI_ATOMIC_READ, FI_ATOMIC_WRITE, FI_SUM, FI_BAND,
            FI_BOR, FI_BXOR, FI_CSWAP,
        ],
    }
}
