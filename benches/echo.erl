%% Both ends of the benchmark of calls, in the fastest plain Erlang. A caller takes the same commands as `caller.rs`.
%%
%% A running gen_server is called by its pid. A first call is one `erpc`, which starts a gen_server and calls it there.
-module(echo).
-behaviour(gen_server).
-export([host/0, caller/0, first_call/1, init/1, handle_call/3, handle_cast/2]).

-define(HOST, 'host@127.0.0.1').

host() ->
    io:format("0~n"),
    io:get_line(""),
    halt().

first_call(Message) ->
    {ok, Entity} = gen_server:start(?MODULE, entity, []),
    gen_server:call(Entity, Message, 5000).

init(entity) -> {ok, entity}.

handle_call(Message, _, entity) -> {reply, Message, entity}.

handle_cast(_, State) -> {noreply, State}.

caller() ->
    {ok, Entity} = erpc:call(?HOST, gen_server, start, [?MODULE, entity, []]),
    persistent_term:put(entity, Entity),
    io:format("0~n"),
    obey(io:get_line(""), []).

obey(eof, _) ->
    halt();
obey("slowest\n", Times) ->
    io:format("~w~n", [lists:nth(length(Times) * 99 div 100 + 1, lists:sort(Times)) / 1.0e9]),
    obey(io:get_line(""), Times);
obey(Line, _) ->
    [Verb | Numbers] = string:lexemes(Line, " \n"),
    [Tasks, Each, Size] = [list_to_integer(Number) || Number <- Numbers],
    {Parent, Message, Began} = {self(), binary:copy(<<"x">>, Size), now_ns()},
    Task = fun() -> Parent ! {times, [timed(Verb, Message) || _ <- lists:seq(1, Each)]} end,
    [spawn_link(Task) || _ <- lists:seq(1, Tasks)],
    Times = [receive {times, Some} -> Some end || _ <- lists:seq(1, Tasks)],
    io:format("~w~n", [(now_ns() - Began) / 1.0e9 / (Tasks * Each)]),
    obey(io:get_line(""), lists:append(Times)).

timed(Verb, Message) ->
    Began = now_ns(),
    Message = call(Verb, Message),
    now_ns() - Began.

call("one", Message) -> gen_server:call(persistent_term:get(entity), Message, 5000);
call("new", Message) -> erpc:call(?HOST, ?MODULE, first_call, [Message], 5000).

now_ns() -> erlang:monotonic_time(nanosecond).
