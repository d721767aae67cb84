from sparkvlm.cli import main

main()
