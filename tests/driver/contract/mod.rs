//! What every back end must do. Each case is written once and run on all the back ends it applies to.

mod any;
mod copies;
mod local;

/// Declares one test for each case, on one back end.
macro_rules! cases {
    ($backend:ident, [$(#[$attribute:meta])?], $module:ident: $first:ident $(, $rest:ident)*) => {
        #[tokio::test]
        $(#[$attribute])?
        async fn $first() {
            crate::contract::$module::$first(crate::support::Backend::$backend).await;
        }
        cases!($backend, [$(#[$attribute])?], $module: $($rest),*);
    };
    ($backend:ident, $attribute:tt, $module:ident:) => {};
}

macro_rules! any_backend {
    ($backend:ident, $attribute:tt) => {
        cases!($backend, $attribute, any:
            data_outlives_remounts_and_restarts_and_deletion_leaves_nothing,
            each_pod_gets_the_mount_that_it_asked_for,
            a_volume_in_use_is_neither_unstaged_nor_deleted
        );
    };
}

macro_rules! local_backend {
    ($backend:ident, $attribute:tt) => {
        any_backend!($backend, $attribute);
        cases!($backend, $attribute, local:
            a_block_volume_is_raw_and_can_be_read_only,
            a_new_block_volume_shows_nothing_of_an_earlier_one,
            concurrent_creates_never_overfill_the_pool,
            another_installations_storage_is_not_deleted
        );
        cases!($backend, $attribute, copies: a_group_keeps_the_order_of_writes);
    };
}

/// Growing a mounted ext4 takes CAP_SYS_RESOURCE, which root in a container often lacks.
macro_rules! growing {
    ($backend:ident, $attribute:tt) => {
        cases!($backend, $attribute, copies:
            data_survives_snapshot_restore_clone_and_growth,
            copies_and_growth_are_admitted_like_any_volume
        );
    };
}

macro_rules! nfs_backend {
    ($backend:ident, $attribute:tt) => {
        any_backend!($backend, $attribute);
        cases!($backend, $attribute, copies: data_survives_snapshot_restore_clone_and_growth);
    };
}

mod file {
    local_backend!(File, []);
    cases!(File, [], local: each_filesystem_works_at_its_smallest);
}

mod guest {
    mod thick {
        local_backend!(Thick, [#[ignore = "needs LVM: make storage"]]);
        growing!(Thick, [#[ignore = "needs LVM: make storage"]]);
    }
    mod thin {
        local_backend!(Thin, [#[ignore = "needs LVM: make storage"]]);
        growing!(Thin, [#[ignore = "needs LVM: make storage"]]);
    }
    mod nfs4 {
        nfs_backend!(Nfs4, [#[ignore = "needs NFS: make storage"]]);
    }

    mod long {
        mod file {
            growing!(File, [#[ignore = "needs the guest: make storage-long"]]);
        }
        mod thick {
            cases!(Thick, [#[ignore = "needs LVM: make storage-long"]], local: each_filesystem_works_at_its_smallest);
        }
        mod thin {
            cases!(Thin, [#[ignore = "needs LVM: make storage-long"]], local: each_filesystem_works_at_its_smallest);
        }
        mod nfs3 {
            nfs_backend!(Nfs3, [#[ignore = "needs NFS: make storage-long"]]);
        }
    }
}
