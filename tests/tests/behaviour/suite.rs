//! The list of the tests in `stores`. One that is missing here is dead code, which fails the lints.

/// Makes a module with the tests for one form of store.
macro_rules! suite {
    ($name:ident: $form:ident) => {
        mod $name {
            tests_of_any_store!($form);
            tests_of_a_server!($form);
        }
    };
    ($name:ident: $form:ident, in_process) => {
        mod $name {
            tests_of_any_store!($form);
        }
    };
}

macro_rules! topic {
    ($form:ident, $run:ident, $topic:ident: $($test:ident)+) => {
        mod $topic {
            $(#[test]
            fn $test() {
                let path = concat!(module_path!(), "::", stringify!($test));
                crate::isolation::$run(lock_tests::Form::$form, path, crate::stores::$topic::$test);
            })+
        }
    };
}

macro_rules! tests_of_any_store {
    ($form:ident) => {
        topic!($form, run, cancel_delay:
            the_next_holder_sees_the_write_of_a_caller_that_hung_up
            every_key_of_a_list_is_delayed_in_every_mode
            the_lease_is_renewed_through_a_delay_that_is_longer
            a_shutdown_with_no_grace_waits_for_the_delay_and_then_releases
        );
        topic!($form, run_alone, diagnose:
            diagnose_takes_no_lock_and_leaves_nothing
        );
        topic!($form, run, exclusion:
            contending_clients_take_turns_with_rising_tokens
            tokens_rise_across_idle_spells_and_forced_releases
            a_held_key_is_busy_after_the_whole_wait
            another_key_or_prefix_is_another_lock
            joined_calls_in_one_task_run_one_at_a_time
            the_attribute_and_the_manual_api_name_the_same_lock
        );
        topic!($form, run, foreign_code:
            a_blocked_log_costs_no_lock_and_delays_no_notice_of_loss
            a_waker_that_panics_stops_no_other_lock
        );
        topic!($form, run, holders:
            a_live_holder_keeps_no_dead_ones_place_and_a_late_release_frees_nobody
            the_last_release_at_any_point_of_a_writers_arrival_lets_it_in
            calls_that_are_dropped_while_they_acquire_leak_no_room
            an_operator_sees_every_holder_and_frees_them_all
            a_list_and_the_other_options_work_in_each_mode
            min_hold_keeps_only_its_own_room
        );
        topic!($form, run, hot_readers:
            readers_that_stay_are_shown_one_by_one
            a_shared_grant_is_renewed_until_its_last_reader_leaves
            every_reader_of_a_shared_grant_is_told_of_its_loss
            a_reader_that_is_cut_off_delays_the_release_of_a_shared_grant
            hot_readers_let_the_writers_of_any_client_in
        );
        topic!($form, run, keys:
            look_alike_keys_are_separate_locks
            odd_keys_queue_and_hand_over
            an_odd_prefix_is_data_too
        );
        topic!($form, run, leaders:
            one_candidate_leads_and_the_next_takes_over_when_it_stops
            a_leader_that_heeds_stopping_finishes_its_batch_before_the_next_begins
            a_leader_outlasts_its_ttl_and_campaigns_again_after_a_loss
            an_observer_gives_the_present_state_and_then_each_change
        );
        topic!($form, run, lease:
            the_watchdog_keeps_a_lock_past_its_ttl
            without_the_watchdog_the_lock_ends_with_its_ttl
            the_shortest_ttl_ends_for_the_holder_first
            the_longest_ttl_is_granted
            refresh_extends_a_lease_by_hand
            max_hold_ends_a_hung_body
            max_hold_frees_the_key_of_a_guard_that_is_never_dropped
            min_hold_keeps_everyone_out_past_the_ttl_or_is_refused
            min_hold_returns_at_once_and_outlasts_its_client_or_is_refused
            min_hold_does_not_lengthen_a_longer_hold_or_is_refused
            a_waiter_enters_when_a_short_min_hold_ends_and_not_at_its_next_poll
        );
        topic!($form, run, limits:
            a_limit_admits_that_many_or_is_refused
            callers_that_differ_in_their_limits_keep_to_the_smallest
            single_attempts_that_start_together_never_exceed_the_limit
            a_heavy_waiter_enters_once_enough_is_free_and_light_ones_wait_behind_it
            all_modes_and_weights_contend_within_the_rule
            a_nested_call_takes_no_second_permit_and_may_not_ask_for_more
        );
        topic!($form, run, lists:
            a_list_holds_each_key_once_and_frees_them_all
            handles_line_up_with_the_innermost_list_and_have_their_own_tokens
            a_list_is_taken_whole_or_not_at_all
            transfers_in_opposite_orders_do_not_deadlock
            losing_one_key_loses_the_list
            a_nested_list_takes_only_the_keys_that_it_lacks
            max_hold_counts_from_the_last_grant_of_a_list
        );
        topic!($form, run, loss:
            a_deleted_lock_cancels_the_body
            on_lost_continue_lets_the_body_ask_and_finish
            a_lost_lock_stays_lost_though_the_key_is_free
            renew_every_sets_how_soon_a_deletion_is_found
            a_body_is_not_polled_past_its_deadline
        );
        topic!($form, run, observers:
            each_of_many_observers_follows_its_own_key
            a_downgrade_is_a_vacancy_until_the_writer_behind_the_readers_leads
        );
        topic!($form, run, operating:
            inspect_describes_the_hold
            busy_knows_another_client_of_this_process_where_it_names_a_holder
            list_gives_the_held_keys_under_a_literal_prefix
            list_refuses_a_prefix_that_is_longer_than_any_key
            a_long_listing_misses_nothing
            force_release_lets_the_next_waiter_in
        );
        topic!($form, run, readers:
            readers_hold_together_and_keep_a_writer_out_or_are_refused
            overlapping_readers_do_not_starve_a_writer_nor_writers_a_reader
            the_readers_next_in_the_queue_enter_together_and_no_later_one
            a_reader_enters_once_the_writer_ahead_of_it_gives_up
            a_downgrade_lets_the_next_readers_in_and_keeps_a_queued_writer_out
            a_lost_lock_is_not_downgraded
            while_a_writer_waits_a_nested_read_enters_and_a_nested_write_fails
            many_readers_outlast_their_ttl_and_leave_nothing
            a_writer_behind_a_holder_of_its_own_client_keeps_a_later_reader_out
        );
        topic!($form, run, reentry:
            a_nested_call_keeps_the_token_and_only_the_outermost_releases
            a_nested_call_keeps_the_outer_lease
            a_holder_re_enters_after_it_moved_to_another_thread
            joined_calls_inside_a_holder_run_one_at_a_time
            a_spawned_task_re_enters_only_through_a_scope
            a_bare_guard_grants_no_re_entry_but_its_scope_does
            a_nested_call_that_outlives_its_parent_keeps_the_lock
            re_entering_a_released_or_lost_lock_is_lost
        );
        topic!($form, run, release:
            a_return_or_an_error_frees_the_key_before_the_call_ends
            a_panic_frees_the_key_and_resumes_with_its_payload
            a_bodys_locals_drop_while_the_key_is_held
            a_dropped_guard_frees_the_key_though_a_handle_lives_on
            a_call_dropped_at_any_await_frees_the_key
            a_background_release_frees_the_key
            a_former_holders_release_is_lost_and_spares_the_next_hold
            a_body_that_ended_keeps_its_result_after_a_loss
        );
        topic!($form, run, rest:
            holders_and_waiters_leave_nothing
            quick_acquisitions_and_cancellations_leave_nothing
        );
        topic!($form, run, runtimes:
            renewal_goes_on_while_the_body_blocks_its_thread
            a_client_and_its_guard_outlive_their_runtime
            a_runtime_dropped_under_a_body_frees_the_key
        );
        topic!($form, run, shutdown:
            waiters_and_new_calls_are_closed
            a_holder_finishes_and_re_enters
            background_releases_are_flushed
            what_outlasts_the_grace_is_lost_and_left_to_expire
        );
        topic!($form, run, token_offset:
            the_offset_is_in_every_token_that_the_client_reports
            a_sum_beyond_53_bits_is_config_and_leaves_the_key_free
        );
        topic!($form, run, unpolled:
            calls_that_are_left_unpolled_keep_nobody_out_and_finish_later
        );
        topic!($form, run, waiting:
            a_release_at_any_point_of_a_waiters_arrival_lets_it_in
            a_waiter_enters_when_a_lease_ends_unannounced
            a_wait_longer_than_the_ttl_still_gives_a_full_lease
            a_waiter_that_gave_up_holds_nobody_up
            waits_that_time_out_under_contention_leave_no_holder
            a_busy_client_does_not_starve_another
            fair_callers_enter_in_arrival_order_or_are_refused
            a_limit_on_attempts_ends_a_wait_early
        );
    };
}

macro_rules! tests_of_a_server {
    ($form:ident) => {
        topic!($form, run, connecting:
            a_lazy_client_starts_without_its_store_and_serves_once_it_is_there
            connecting_rides_out_a_short_outage
            unavailable_after_ends_a_wait_for_the_store_but_not_for_a_holder
        );
        topic!($form, run, fork:
            a_forked_child_connects_anew_and_what_it_inherits_fails_at_once
        );
        topic!($form, run, holder_faults:
            processes_share_a_key_within_the_rule
            a_killed_holders_permit_returns_and_a_slow_one_keeps_its_own
            an_acquire_whose_reply_is_lost_takes_one_part_and_its_release_no_other
            a_waiter_whose_place_has_expired_is_not_admitted_by_it
            a_downgrade_that_is_not_answered_still_keeps_writers_out
            renewals_stop_when_the_readers_have_left
        );
        topic!($form, run, leader_faults:
            a_leader_that_wakes_after_its_lease_never_resumes_its_term
            a_silent_store_stops_the_leader_before_another_begins
            a_campaign_and_an_observer_wait_through_an_outage
        );
        topic!($form, run, long_lists:
            a_list_of_free_keys_needs_fewer_round_trips_than_it_has_keys
        );
        topic!($form, run, network:
            with_a_silent_store_the_holder_is_told_before_a_rival_enters
            the_deadline_counts_from_the_request_not_the_reply
            a_lock_survives_a_failed_renewal_unless_it_is_its_connection
            a_release_cut_off_by_a_dropped_connection_is_retried
            an_unanswered_release_is_awaited_for_a_bounded_time
            a_background_release_and_a_nested_call_need_no_answer
            an_unreachable_store_is_unavailable_until_it_is_back
            a_client_gets_past_connections_that_went_silent
            a_waiter_whose_wake_up_is_lost_still_enters
            connections_are_few_and_close_with_the_client
        );
        topic!($form, run, observer_cost:
            the_observers_of_a_client_share_their_requests
            an_observer_costs_no_more_beside_many_waiters_or_readers
        );
        topic!($form, run, processes:
            processes_lose_no_update
            a_killed_holder_blocks_the_key_for_its_ttl_at_most
            a_holder_paused_past_its_lease_does_not_run_on
            fifty_killed_waiters_hold_up_a_live_one_briefly
            client_clocks_minutes_apart_have_no_effect
        );
        topic!($form, run, replay:
            an_acquire_whose_reply_is_lost_is_held_once
            a_grant_that_arrives_after_its_lease_starts_no_body
            an_old_release_spares_the_same_clients_new_hold
            an_acquire_that_arrives_after_its_undo_blocks_one_ttl_at_most
        );
        topic!($form, run, slow_queue:
            a_later_fair_caller_overtakes_none_of_another_clients_hundred
        );
        topic!($form, run, waiting_cost:
            ten_times_the_waiting_readers_cost_at_most_thirteen_times_the_bytes
            ten_times_the_waiters_with_a_limit_cost_at_most_thirteen_times_the_bytes
        );
        topic!($form, run_alone, outage:
            a_restart_keeps_the_lock_unless_it_is_its_connection
            a_stopped_store_loses_the_lock_and_is_unavailable_until_it_is_back
        );
    };
}
