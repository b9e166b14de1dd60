"""An explicit checkpoint has a footprint too."""


def test_a_thread_resumes_over_its_own_outputs_but_not_over_a_changed_input(project, standing):
    project.script("""
        import glob
        @dots.fork
        def work():
            s = dots.state([])
            for name in sorted(glob.glob("data/*.in"))[len(s) :]:
                open("data/run.log", "a").close(), os.makedirs(f"data/s{len(s)}", exist_ok=True)
                with open(name + ".out", "w") as file, open("all", "r+" if s else "w") as total:
                    file.write(text := open(name).read()), total.seek(0, 2), total.write(text)
                if name.endswith(f"{marks('stops')}.in"):
                    raise ValueError
                s.append(text), mark("step"), dots.checkpoint()
            return "".join(s)
        print(dots.join(work()))
    """)
    for n in (1, 2, 3):
        project.write(f"data/{n}.in", str(n))
    project.mark("stops"), project.mark("stops")
    project.run(status=1), project.mark("stops"), project.run(status=1)
    assert len(project.marks("step")) == 2
    project.write("data/1.in", "9"), project.mark("stops")
    run = project.run()
    assert run.out == "923\n" and "starts over, as the file data/1.in changed" in run.err
    project.write("data/2.in", "8")
    assert project.run().out == "983\n"


def test_a_resumed_thread_still_rests_on_what_it_read_before(project, standing, rerun):
    project.write("in", "old")
    project.script("""
        read = dots.fork(lambda: open("in").read())
        @dots.fork
        def work():
            if not (s := dots.state([])):
                s.append(dots.join(read())), dots.checkpoint()
                marks("go") or sys.exit(1)
            return s[0]
        print(dots.join(work()))
    """)
    project.run(status=1), project.mark("go")
    assert rerun()[0] == "old"
    project.write("in", "new")
    assert rerun()[0] == "new"


def test_the_main_program_says_when_it_resumes_over_a_changed_input(project, standing):
    project.write("in", "old")
    project.script("""
        s = dots.state([])
        s or s.append(dots.join(dots.fork(lambda: open("in").read())()))
        dots.checkpoint(), sys.exit(1)
    """)
    assert "Warning" not in project.run(status=1).err + project.run(status=1).err
    project.write("in", "new")
    assert "although the file in has changed" in project.run(status=1).err
