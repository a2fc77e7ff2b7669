"""The parts of the protocol that Jupyter's own suite leaves out."""

import os
import signal

import pytest
import zmq
from harness import PATIENCE, running_kernel
from jupyter_client.session import Session

ENDLESS_TENSORS = 'println!("begun"); let mut t = Tensor::ones([9]); loop { t = t.tanh(); }'


def test_every_request_is_framed_by_busy_and_idle(kernel):
    client = kernel.client
    for send in [
        client.kernel_info,
        client.comm_info,
        client.history,
        lambda: client.is_complete("1"),
        lambda: client.complete(":m"),
        lambda: client.inspect(":mark"),
        lambda: client.execute(""),
    ]:
        cell = kernel.finish(send())
        states = [status["execution_state"] for status in cell.contents("status")]
        assert states == ["busy", "idle"]


def test_badly_signed_and_malformed_messages_are_dropped(kernel):
    socket = kernel.client.shell_channel.socket
    Session(key=b"wrong").send(socket, "execute_request", {"code": "let forged = 1;"})
    socket.send_multipart([b"no delimiter"])
    socket.send_multipart([b"<IDS|MSG>", b"", b"{"])
    assert "no variable `forged`" in kernel.fail(":del forged", "InvalidInput")


def test_output_streams_and_the_heartbeat_answers_during_a_cell(kernel):
    request = kernel.start('print!("no newline"); loop { Tensor::ones([1]); }', "no newline")
    with zmq.Context() as context, context.socket(zmq.REQ) as socket:
        socket.connect(f"tcp://{kernel.manager.ip}:{kernel.manager.hb_port}")
        socket.send(b"ping")
        assert socket.poll(PATIENCE * 1000) and socket.recv() == b"ping"
    kernel.manager.interrupt_kernel()
    assert kernel.finish(request).reply["ename"] == "Interrupted"


@pytest.mark.parametrize("by_signal", [False, True])
def test_an_interrupt_keeps_variables_and_frees_temporaries(kernel, by_signal):
    kernel.run("let survivor = Tensor::ones([3]);")
    before = kernel.run("memory_allocated()").shown()
    request = kernel.start(ENDLESS_TENSORS, "begun")
    if by_signal:
        kernel.manager.signal_kernel(signal.SIGINT)
    else:
        kernel.manager.interrupt_kernel()
    assert kernel.finish(request).reply["ename"] == "Interrupted"
    assert kernel.run("memory_allocated()").shown() == before
    assert kernel.run("survivor.sum().item()").shown() == "3.0"


def test_a_second_interrupt_kills_a_loop_that_never_calls_the_runtime(kernel):
    kernel.run("let doomed = 1;")
    request = kernel.start('println!("begun"); loop { std::hint::spin_loop() }', "begun")
    kernel.manager.interrupt_kernel()
    kernel.until(request, "stream", "text", "Interrupt again")
    kernel.manager.interrupt_kernel()
    assert "`doomed`" in kernel.finish(request).reply["evalue"]
    assert kernel.run("1 + 1").shown() == "2"


@pytest.mark.parametrize(("stop_on_error", "second"), [(True, "aborted"), (False, "ok")])
def test_an_error_stops_the_cells_that_wait_behind_it(kernel, stop_on_error, second):
    requests = [kernel.client.execute(c, stop_on_error=stop_on_error) for c in ["panic!()", "1"]]
    assert [kernel.finish(request).reply["status"] for request in requests] == ["error", second]
    assert kernel.run("2").shown() == "2"


def test_a_silent_cell_shows_nothing_and_is_not_counted(kernel):
    count = kernel.run("").reply["execution_count"]
    cell = kernel.finish(kernel.client.execute('println!("x"); 1', silent=True))
    assert {message["msg_type"] for message in cell.messages} == {"status"}
    assert cell.reply["execution_count"] == count


def test_input_goes_through_the_client(kernel):
    request = kernel.client.execute('input("name? ").len()', allow_stdin=True)
    assert kernel.client.get_stdin_msg(timeout=PATIENCE)["content"]["prompt"] == "name? "
    kernel.client.input("four")
    assert kernel.finish(request).shown() == "4"
    refused = kernel.finish(kernel.client.execute('input("?")', allow_stdin=False))
    assert refused.reply["ename"] == "InvalidInput"


def test_completion_and_inspection_know_variables_and_count_characters(kernel):
    kernel.run("let weights = Tensor::ones([2]);")
    code = '"é😀"; weights.cross_e'
    reply = kernel.finish(kernel.client.complete(code)).reply
    assert reply["matches"] == ["cross_entropy", "cross_entropy_with"]
    assert code[reply["cursor_start"] : reply["cursor_end"]] == "cross_e"
    for code, cursor, expected in [
        ("weights", 2, "oomph::Tensor"),
        ("weights.softmax(0)", 10, "Saves its result"),
    ]:
        reply = kernel.finish(kernel.client.inspect(code, cursor)).reply
        assert expected in reply["data"]["text/plain"]


def test_much_output_arrives_whole_and_in_order_with_displays(kernel):
    cell = kernel.run('for i in 0..200_000 { println!("{i}"); } display(&memory_summary()); 7')
    assert cell.stream().split() == [str(i) for i in range(200_000)]
    kinds = [message["msg_type"] for message in cell.messages]
    assert kinds[-4:] == ["stream", "display_data", "execute_result", "status"]


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def test_restart_starts_afresh_and_shutdown_leaves_nothing(tmp_path):
    with running_kernel(TMPDIR=str(tmp_path)) as kernel:
        kernel.run("let old = 1;")
        kernel.manager.restart_kernel()
        kernel.client.wait_for_ready(PATIENCE)
        cell = kernel.run("std::process::id()")
        assert cell.reply["execution_count"] == 1
        kernel.fail("old", "CompileError")
        kernel.start(ENDLESS_TENSORS, "begun")
        process = kernel.manager.provisioner.process
        kernel.client.shutdown()
        reply = kernel.client.get_control_msg(timeout=PATIENCE)
        assert reply["content"] == {"status": "ok", "restart": False}
        assert process.wait(PATIENCE) == 0
    assert not is_running(int(cell.shown()))
    assert list(tmp_path.iterdir()) == []
